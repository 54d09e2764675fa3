"""What another process cannot import: the driver's registered envs, and the parts that its script defines."""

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

ENTRY_POINTS = ("entry_point", "vector_entry_point")


def for_envs(config: Config) -> bytes:
    """For a sampler or the evaluator."""
    return _pack([*config.import_paths, config.policy.encoder], registrations(config.env))


def for_learner(config: Config) -> bytes:
    return _pack([config.loss.objective, config.policy.encoder], [])


def unpack(packed: bytes) -> None:
    parts, specs = cloudpickle.loads(packed)
    STAND_INS[SCRIPT] = SimpleNamespace(**parts)
    for spec in specs:
        gymnasium.registry.setdefault(spec.id, spec)


def registrations(config: EnvConfig) -> list[EnvSpec]:
    """Of the envs, apart from those that a module will register when it is imported."""
    ids = [task.id.removeprefix(f"{SCRIPT}:") for task in config.each_task() if not task.id.startswith("ALE/")]
    specs = [copy(gymnasium.registry[env_id]) for env_id in ids if env_id in gymnasium.registry]
    for spec, name in product(specs, ENTRY_POINTS):
        if is_in_script(path := getattr(spec, name)):
            setattr(spec, name, imported(path, "env.id"))
    return specs


def _pack(paths: list[str], specs: list[EnvSpec]) -> bytes:
    """Those of the paths that lead into the script, and the specs. What the script defines goes by value."""
    script, parts = module_named(SCRIPT, ""), dict[str, Any]()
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
