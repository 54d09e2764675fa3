"""The user's own parts, found by the import paths in a config."""

import importlib
import os
import sys
from operator import attrgetter
from pathlib import Path
from typing import Any

from vmpo.errors import InputError

SCRIPT = "__main__"
_NEVER_THE_USERS = ("gymnasium", "ale_py")  # a run needs no trust for these, so they must not come from its folder
# In an actor `__main__` is Ray's own program, so the runtime puts what the user's script defines here.
STAND_INS: dict[str, Any] = {}
# A module that changes directory does so only at its first import, but its envs need that directory in every role.
_FOLDERS_OF_IMPORTS: dict[str, Path] = {}


def split_path(path: str) -> tuple[str, str]:
    """The module and the name in `module:name` or `module.name`."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    return module, name


def is_in_script(value: object) -> bool:
    return isinstance(value, str) and split_path(value)[0] == SCRIPT


def imported(path: str, key: str) -> Any:
    """The object at an import path. `key` is the setting that gave it."""
    module, name = split_path(path)
    if not module:
        raise InputError(f"{key}: '{path}' is not an import path, such as module:name")
    home = module_named(module, key)
    try:
        return attrgetter(name)(home)
    except AttributeError:
        advice = ". That is the running script or notebook: define it there first, or name a module that has it"
        raise InputError(f"{key}: module '{module}' has no '{name}'{advice * (module == SCRIPT)}") from None


def module_named(name: str, key: str) -> Any:
    """An installed module, or one in the working folder."""
    if name in STAND_INS:
        return STAND_INS[name]
    if name.partition(".")[0] not in _NEVER_THE_USERS and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise InputError(f"{key}: '{name}' is not a module's name. Write my_env for the file my_env.py")
    try:
        before, module = Path.cwd(), importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the user's module is there, and one of its own imports failed
        extra = {"ale_py": "atari", "shimmy": "dm-control"}.get(name)
        advice = f"Install vmpo's {extra} extra" if extra else "Install it, or run from its folder"
        raise InputError(f"{key}: there is no module '{name}'. {advice}") from None
    if Path.cwd() != before:
        _FOLDERS_OF_IMPORTS[name] = Path.cwd()
    elif name in _FOLDERS_OF_IMPORTS:
        os.chdir(_FOLDERS_OF_IMPORTS[name])
    return module
