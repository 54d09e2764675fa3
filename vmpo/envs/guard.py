"""Calls into the user's env, with its failures told in the user's terms."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gymnasium

from vmpo.config import EnvConfig
from vmpo.data.spaces import Spaces
from vmpo.envs.describe import describe
from vmpo.envs.locomotion.choice import step_aside, why_not_lanes
from vmpo.envs.locomotion.tasks import TASKS
from vmpo.envs.make import make_env
from vmpo.errors import EnvError, InputError

_OUR_LAYERS = (str(Path(__file__).parents[1]) + "/", str(Path(gymnasium.__file__).parent) + "/", "<frozen ")


@contextmanager
def users_code() -> Iterator[None]:
    """Turn an exception into an `EnvError` whose message is the traceback from the user's first frame on."""
    try:
        yield
    except (InputError, EnvError):
        raise
    except Exception as error:
        told = traceback.TracebackException.from_exception(error)
        told.stack[:] = _users_frames(error) or told.stack[-1:]
        raise EnvError("the env raised an exception.\n" + "".join(told.format()).rstrip()) from error


def probe(config: EnvConfig) -> Spaces:
    """Make one env of each task and read its spaces, so that a mistake shows before anything starts."""
    if not config.tasks:
        return _probe(config)
    found = []
    for name, task in zip(config.task_names, config.each_task(), strict=True):
        try:
            found.append(_probe(task))
        except (InputError, EnvError) as error:
            raise type(error)(f"in the task {name!r}, {error}") from error.__cause__
        if found[-1] != found[0]:
            part = "observation" if found[-1].leaves != found[0].leaves else "action"
            raise InputError(
                f"the tasks {config.task_names[0]!r} and {name!r} have different {part} spaces. "
                "One policy needs the same for all, so match them through their kwargs or a wrapper"
            )
    return found[0]


def _probe(config: EnvConfig) -> Spaces:
    with users_code():
        try:
            env = make_env(config)
        except InputError:
            raise
        except Exception as error:
            cause = error.__context__ if isinstance(error, TypeError) and error.__context__ else error
            if _users_frames(cause) or isinstance(cause, SyntaxError):
                raise cause from None
            raise InputError(f"cannot make env '{config.id}' with env.kwargs = {config.kwargs}: {cause}") from None
        with closing(env):
            return describe(env.observation_space, env.action_space)


def check_physics(config: EnvConfig) -> None:
    """If the samplers will not use lanes, say why before they start, or refuse."""
    for task in config.each_task():
        if task.physics == "lanes" or (task.physics == "auto" and task.id in TASKS):
            with users_code(), closing(make_env(task)) as env:
                if reason := why_not_lanes(task, env):
                    step_aside(task, reason)


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [
        frame.filename.startswith(_OUR_LAYERS) or frame.filename.endswith(("contextlib.py", "importlib/__init__.py"))
        for frame in frames
    ]
    return [] if all(ours) else frames[ours.index(False) :]
