"""Calls into the user's env, with its failures told in the user's terms."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from vmpo.config import EnvConfig
from vmpo.data.spaces import Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.describe import describe, require_a_choice
from vmpo.envs.images import readings, require_known_parts
from vmpo.envs.locomotion.choice import step_aside, why_not_lanes
from vmpo.envs.locomotion.tasks import TASKS
from vmpo.envs.make import is_batched, make_env, make_users_vector
from vmpo.envs.model_files import missing_model_advice
from vmpo.envs.plain import OLD_API
from vmpo.envs.process_state import ProcessState
from vmpo.envs.trial import sample_parts, with_origins
from vmpo.errors import CopyError, EnvError, InputError
from vmpo.redaction import redacted

_OUR_LAYERS = (str(Path(__file__).parents[1]) + "/", str(Path(gymnasium.__file__).parent) + "/", "<frozen ")
_NORMALISERS = (NormalizeObservation, NormalizeReward, vector.NormalizeObservation, vector.NormalizeReward)
_OLD_API_SIGNS = ("(expected 5, got 4)", "reset() got an unexpected keyword argument 'seed'")


@contextmanager
def users_code() -> Iterator[None]:
    """Turn an exception or a `sys.exit` into an `EnvError`, which holds the traceback from the user's first frame."""
    try:
        yield
    except CopyError as error:
        raise CopyError(f"{_told(error.__cause__ or error)}\n{error}") from _unless_secret(error.__cause__)
    except (InputError, EnvError):
        raise
    except (Exception, SystemExit) as error:
        old = f"\n{OLD_API}" if any(sign in str(error) for sign in _OLD_API_SIGNS) else ""
        raise EnvError(_told(error) + old) from _unless_secret(error)


@contextmanager
def in_passing(seed: int = 0) -> Iterator[None]:
    """For an env that the caller's own process makes and closes again."""
    with ProcessState(np.random.SeedSequence(seed)).entered(), users_code():
        yield


def probe(config: EnvConfig, images: Mapping[str, str] | Spaces | None = None) -> Spaces:
    """Make one env of each task and read its spaces, so that a mistake shows before anything starts.

    `images` is `policy.images`, or the spaces of a stored run, whose parts are then read as they were.
    """
    stored = images if isinstance(images, Spaces) else None
    wanted = readings(images) if isinstance(images, Spaces) else images or {}
    found, samples = [], []
    for name, task in zip_longest(config.task_names, config.each_task()):
        try:
            with made(task) as env:
                found.append(spaces := _describe(env, task, wanted, stored))
                samples += [] if stored else sample_parts(env, spaces)
        except (InputError, EnvError) as error:
            raise type(error)(f"in the task {name!r}, {error}" if name else str(error)) from error.__cause__
        if found[-1] != found[0]:
            part = "observation" if found[-1].leaves != found[0].leaves else "action"
            raise InputError(
                f"the tasks {config.task_names[0]!r} and {name!r} have different {part} spaces. "
                "One policy needs the same for all, so match them through their kwargs or a wrapper"
            )
    return with_origins(found[0], samples)


@contextmanager
def made(config: EnvConfig) -> Iterator[Any]:
    """One env of one task, to look at."""
    with in_passing(), closing(OpenEnvs()) as opened:
        try:
            env: Any = opened.add(make_users_vector(config, 1) if config.vector else make_env(config))
        except InputError:
            raise
        except Exception as error:
            cause = error.__context__ if isinstance(error, TypeError) and error.__context__ else error
            advice = _arguments(config) + missing_model_advice(config.kwargs, cause)
            if _users_frames(cause) or isinstance(cause, SyntaxError):
                raise EnvError(_told(cause) + advice) from _unless_secret(cause)
            raise InputError(f"cannot make env '{config.id}': {cause}{advice}") from None
        yield env


def _describe(env: Any, config: EnvConfig, images: Mapping[str, str], stored: Spaces | None) -> Spaces:
    if not config.allow_normalising:
        _refuse_normalising(env)
    single = "single_" * config.vector
    observation, action = getattr(env, f"{single}observation_space"), getattr(env, f"{single}action_space")
    spaces = describe(observation, action, config.action_mask, images)
    if not stored:
        require_known_parts(images, spaces.leaves)
        require_a_choice(spaces.action)
    return spaces


def _arguments(config: EnvConfig) -> str:
    """With their types, since a quoted number looks much like a number."""
    lines = []
    for owner, kwargs in [("env.kwargs", config.kwargs), *((each.path, each.kwargs) for each in config.wrappers)]:
        if given := [f"{name} = {value!r} ({type(value).__name__})" for name, value in kwargs.items()]:
            lines.append(f"\n{owner}: {', '.join(given)}")
    return "".join(lines)


def _refuse_normalising(env: Any) -> None:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        if isinstance(env, _NORMALISERS) and env.update_running_mean:
            raise InputError(
                f"the env is wrapped in {type(env).__name__}. vmpo scales observations and rewards itself, and cannot "
                "save the wrapper's statistics, so the policy would score badly in any other process. "
                "Take the wrapper out, or set env.allow_normalising"
            )
        env = env.env
    if isinstance(env, SyncVectorEnv):
        _refuse_normalising(env.envs[0])


def check_physics(config: EnvConfig) -> None:
    """If the samplers will not use lanes, say why before they start, or refuse."""
    for task in config.each_task():
        if task.vector:
            step_aside(task, "env.vector makes its own envs")
        elif task.physics == "lanes" or task.id in TASKS:
            with in_passing(), closing(make_env(task)) as env:
                batched = is_batched(task)  # which steps the env, and has said so if it differs
                if task.physics != "mujoco" and (reason := why_not_lanes(task, env)):
                    step_aside(task, reason)
                elif task.physics == "lanes" and not batched:
                    step_aside(task, f"vmpo's {task.id} differs from the one that is installed")


def _told(error: BaseException) -> str:
    told = traceback.TracebackException.from_exception(error)
    told.stack[:] = _users_frames(error) or told.stack[-1:]
    return "the env raised an exception.\n" + "".join(told.format()).rstrip()


def _unless_secret(cause: BaseException | None) -> BaseException | None:
    """Python prints an error's cause as it is."""
    return cause if cause and redacted(told := "".join(traceback.format_exception(cause))) == told else None


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [
        frame.filename.startswith(_OUR_LAYERS) or frame.filename.endswith(("contextlib.py", "importlib/__init__.py"))
        for frame in frames
    ]
    return [] if all(ours) else frames[ours.index(False) :]
