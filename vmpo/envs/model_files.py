"""gymnasium looks for a model whose name does not begin with ./ or / among its own files, and not the user's."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv

from vmpo.errors import InputError

_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"


def require_users_model(env: Any, kwargs: Mapping[str, Any]) -> None:
    """Refuse an env that has loaded gymnasium's model, where the user has another one of that name."""
    core = env.unwrapped.envs[0].unwrapped if isinstance(env.unwrapped, SyncVectorEnv) else env.unwrapped
    if not isinstance(loaded := getattr(core, "fullpath", None), str) or not Path(loaded).is_relative_to(_ASSETS):
        return
    name = str(Path(loaded).relative_to(_ASSETS))
    given = {**getattr(core.spec, "kwargs", {}), **kwargs}  # a registration or a factory may name it too
    places = [Path(name) for value in given.values() if isinstance(value, str) and value == name]
    if "__init__" in vars(type(core)) and not type(core).__module__.startswith("gymnasium."):  # its code may name it
        code = inspect.unwrap(type(core).__init__).__code__
        if name in (*code.co_consts, *(type(core).__init__.__defaults__ or ())):
            places += [Path(name), Path(code.co_filename).with_name(Path(name).name)]
    for place in places:
        if place.is_file() and place.read_bytes() != Path(loaded).read_bytes():
            raise InputError(
                f"gymnasium takes {name!r} for its own model of that name, and not for your {place.absolute()}. "
                f"Write ./{name} or the whole path for yours. For gymnasium's, write {loaded}"
            )


def missing_model_advice(kwargs: Mapping[str, Any], error: BaseException) -> str:
    """A line to add to the error of an env that could not be made, or nothing."""
    for name in kwargs.values():
        if isinstance(name, str) and name and f"{_ASSETS}/{name}" in str(error):
            return f"\ngymnasium looks for {name!r} among its own models. For a file of yours, write ./{name}"
    return ""
