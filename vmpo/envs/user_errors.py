"""Calls into the user's env, with its failures reported in the user's terms."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from vmpo.config import EnvConfig
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.make import make_env, make_users_vector
from vmpo.envs.model_files import missing_model_advice
from vmpo.envs.process_state import ProcessState
from vmpo.envs.serial import OLD_API
from vmpo.errors import CopyError, EnvError, InputError
from vmpo.redaction import redacted

_OUR_LAYERS = (str(Path(__file__).parents[1]) + "/", str(Path(gymnasium.__file__).parent) + "/", "<frozen ")
_OLD_API_SIGNS = ("(expected 5, got 4)", "reset() got an unexpected keyword argument 'seed'")


@contextmanager
def users_code() -> Iterator[None]:
    """Turn an exception or a `sys.exit` into an `EnvError`, which holds the traceback from the user's first frame."""
    try:
        yield
    except CopyError as error:
        raise CopyError(f"{_traceback_text(error.__cause__ or error)}\n{error}") from _unless_secret(error.__cause__)
    except (InputError, EnvError):
        raise
    except (Exception, SystemExit) as error:
        old = f"\n{OLD_API}" if any(sign in str(error) for sign in _OLD_API_SIGNS) else ""
        raise EnvError(_traceback_text(error) + old) from _unless_secret(error)


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """`users_code` in the caller's own process, whose random state, torch modes and folder the env must not change."""
    with ProcessState(np.random.SeedSequence(seed)).entered(), users_code():
        yield


@contextmanager
def temporary_env(config: EnvConfig) -> Iterator[Any]:
    """One env of one task, which is closed afterwards. If it cannot be made, the error shows its arguments."""
    with isolated(), closing(OpenEnvs()) as opened:
        try:
            env: Any = opened.add(make_users_vector(config, 1) if config.vector else make_env(config))
        except InputError:
            raise
        except Exception as error:
            cause = error.__context__ if isinstance(error, TypeError) and error.__context__ else error
            advice = _arguments(config) + missing_model_advice(config.kwargs, cause)
            if _users_frames(cause) or isinstance(cause, SyntaxError):
                raise EnvError(_traceback_text(cause) + advice) from _unless_secret(cause)
            raise InputError(f"cannot make env '{config.id}': {cause}{advice}") from None
        yield env


def _arguments(config: EnvConfig) -> str:
    """The env's and the wrappers' arguments with their types, since a quoted number looks much like a number."""
    lines = []
    for owner, kwargs in [("env.kwargs", config.kwargs), *((each.path, each.kwargs) for each in config.wrappers)]:
        if given := [f"{name} = {value!r} ({type(value).__name__})" for name, value in kwargs.items()]:
            lines.append(f"\n{owner}: {', '.join(given)}")
    return "".join(lines)


def _traceback_text(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = _users_frames(error) or trace.stack[-1:]
    return "the env raised an exception.\n" + "".join(trace.format()).rstrip()


def _unless_secret(cause: BaseException | None) -> BaseException | None:
    """The cause, unless it holds a secret: Python would print that without redaction."""
    return cause if cause and redacted(text := "".join(traceback.format_exception(cause))) == text else None


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [
        frame.filename.startswith(_OUR_LAYERS) or frame.filename.endswith(("contextlib.py", "importlib/__init__.py"))
        for frame in frames
    ]
    return [] if all(ours) else frames[ours.index(False) :]
