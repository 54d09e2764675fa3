"""A stored config can name any function, with any arguments. So a run from elsewhere needs `--trust` for that."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from vmpo.config import Config, Wrapper
from vmpo.config.importing import split_path
from vmpo.errors import InputError
from vmpo.redaction import printable

ENV_KEYS = ("env.id", "env.wrappers", "env.tasks")
ALL_KEYS = (*ENV_KEYS, "eval.wrappers", "policy.encoder", "loss.objective", "cluster.address")
_OWN_TASKS = ("vmpo.robots.go1:Walk",)
_WRITES_FILES = "RecordVideo"
_IMPORTS_ITS_ARGUMENT = "GymV2"  # GymV21Environment and GymV26Environment


def require_trust(run: str | Path, config: Config, keys: Iterable[str]) -> None:
    """Refuse, unless these keys name only registered envs and gymnasium's own wrappers."""
    if calls := [f"\n  {key}: {printable(call)}" for key in keys for call in _calls(config, key)]:
        raise InputError(
            f"{run} names code to run, and nothing shows that you trained it on this machine:{''.join(calls)}\n"
            "If you trust where it comes from, pass --trust, or trust=True in Python"
        )


def _calls(config: Config, key: str) -> Iterator[str]:
    env, policy = config.env, config.policy
    match key:
        case "env.id" if not _is_registered(env.id):
            yield _call(env.id, env.kwargs)
        case "env.wrappers":
            yield from _wrappers(env.wrappers)
        case "env.tasks":
            for task in env.tasks:
                if task.id and not _is_registered(task.id):
                    yield _call(task.id, env.kwargs | task.kwargs)
                yield from _wrappers(task.wrappers)
        case "eval.wrappers" if config.eval.wrappers != "env":
            yield from _wrappers(config.eval.wrappers)
        case "policy.encoder" if policy.encoder:
            yield _call(policy.encoder, policy.encoder_kwargs)
        case "loss.objective" if config.loss.objective:
            yield _call(config.loss.objective, {})
        case "cluster.address" if config.cluster.address not in ("", "auto"):
            yield f"{config.cluster.address}, since a Ray cluster runs code in whoever joins it"


def _wrappers(wrappers: Iterable[Wrapper]) -> list[str]:
    return [_call(each.path, each.kwargs) for each in wrappers if not _is_gymnasiums(each.path)]


def _is_registered(env_id: str) -> bool:
    """Whether it is vmpo's own, or can only be looked up in gymnasium's registry and not imported."""
    if env_id in _OWN_TASKS:
        return True
    if ":" in env_id or _IMPORTS_ITS_ARGUMENT in env_id:
        return False
    return "." not in env_id or env_id in import_module("gymnasium").registry


def _is_gymnasiums(path: str) -> bool:
    module, name = split_path(path)
    if not re.fullmatch(r"gymnasium\.wrappers(\.\w+)*", module) or name == _WRITES_FILES:
        return False
    gymnasium = import_module("gymnasium")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, gymnasium.error.Error):
        return False
    return isinstance(found, type) and issubclass(found, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)


def _call(path: str, kwargs: dict[str, Any]) -> str:
    return f"{path}({', '.join(f'{name}={value!r}' for name, value in kwargs.items())})"
