"""Sends actors what they cannot import: the classes that the user's script defines, and the envs it registers."""

from copy import copy
from itertools import product
from types import SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from vmpo.config import Config, EnvConfig
from vmpo.config.importing import SCRIPT, STAND_INS, imported, is_in_script, module_named, split_path
from vmpo.errors import InputError
from vmpo.runtime.actor_host import Role

ENTRY_POINTS = ("entry_point", "vector_entry_point")


def pack(config: Config, role: Role) -> bytes:
    """Only what this role needs, since a learner's node may lack the env's packages."""
    paths = [config.policy.encoder, *([config.loss.objective] if role == "learner" else config.import_paths)]
    script, parts = module_named(SCRIPT, ""), dict[str, Any]()
    specs = [] if role == "learner" else registrations(config.env)
    for module, name in map(split_path, paths):
        if module == SCRIPT and hasattr(script, top := name.partition(".")[0]):
            parts[top] = getattr(script, top)
    try:
        return cloudpickle.dumps((parts, specs))
    except Exception as error:  # each object that cannot be pickled says so in its own way
        names = ", ".join([*parts, *(spec.id for spec in specs)])
        raise InputError(
            f"cannot send {names} to Ray's actors: {error}. Code in a script travels with the globals that it uses. "
            "Make that object inside it, move the code to a module, or set cluster.backend to inline"
        ) from None


def unpack(packed: bytes) -> None:
    parts, specs = cloudpickle.loads(packed)
    STAND_INS[SCRIPT] = SimpleNamespace(**parts)
    for spec in specs:
        gymnasium.registry.setdefault(spec.id, spec)


def registrations(config: EnvConfig) -> list[EnvSpec]:
    """The specs of the envs, apart from those that a module will register when it is imported."""
    ids = [task.id.removeprefix(f"{SCRIPT}:") for task in config.each_task() if not task.id.startswith("ALE/")]
    specs = [copy(gymnasium.registry[env_id]) for env_id in ids if env_id in gymnasium.registry]
    for spec, name in product(specs, ENTRY_POINTS):
        if is_in_script(path := getattr(spec, name)):
            setattr(spec, name, imported(path, "env.id"))
    return specs
