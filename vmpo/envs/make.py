"""From an env's name to envs."""

import inspect
import logging
import random
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import find_highest_version, get_env_id, load_env_creator, parse_env_id
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from vmpo.config import EnvConfig
from vmpo.config.importing import SCRIPT, imported, module_named, split_path
from vmpo.config.loading import nearest
from vmpo.envs.arguments import as_annotated
from vmpo.envs.model_files import require_users_model
from vmpo.envs.process_state import importing
from vmpo.envs.robots.single import TaskEnv
from vmpo.envs.robots.task import Task
from vmpo.envs.serial import OLD_API
from vmpo.errors import CopyError, InputError

log = logging.getLogger(__name__)


def make_env(config: EnvConfig, **more: Any) -> gymnasium.Env:
    """One env of one task, in its wrappers."""
    return _wrapped(make_bare_env(config.id, **config.kwargs | more), config)


def make_bare_env(env_id: str, /, **kwargs: Any) -> gymnasium.Env:
    if kind := task_class(env_id):
        render_mode = kwargs.pop("render_mode", None)
        return TaskEnv(partial(make_task, kind, **kwargs), render_mode)
    source = _source(env_id)
    env = _from_registry(source, **kwargs) if isinstance(source, str) else _from_factory(source, **kwargs)
    require_users_model(env, kwargs)
    return env


def task_class(env_id: str | type[Task]) -> type[Task] | None:
    """The `Task` that an id names, if it names one."""
    source = _source(env_id)
    return source if isinstance(source, type) and issubclass(source, Task) else None


def make_task(kind: type[Task], /, max_episode_steps: int | None = None, **kwargs: Any) -> Task:
    task = kind(**as_annotated(kind, kwargs))
    if max_episode_steps:
        task.max_episode_steps = max_episode_steps
    return task


def make_users_vector(config: EnvConfig, count: int) -> VectorEnv:
    """For `env.vector`: a vector env of `count` envs of one task, in its wrappers."""
    require_users_model(env := _users_vector(config, count), config.kwargs)
    return _wrapped(env, config)


def _users_vector(config: EnvConfig, count: int) -> VectorEnv:
    if task_class(config.id):
        raise InputError("env.vector: a vmpo.Task is stepped in batches anyway. Leave env.vector off")
    source = _source(config.id)
    kwargs: dict[str, Any] = config.kwargs | {"num_envs": count}
    if isinstance(source, str):
        return gymnasium.make_vec(source, **_for_registered(source, kwargs))
    if config.id.startswith(("envpool:", "envpool.")) or "seed" in inspect.signature(source).parameters:
        kwargs["seed"] = random.randrange(2**30)  # from the role's seeded generator. EnvPool cannot be seeded later
    if not isinstance(env := source(**as_annotated(source, kwargs)), VectorEnv) or env.num_envs != count:
        raise InputError(f"env.vector: the factory returned {env!r:.80}, not a gymnasium VectorEnv of {count} envs")
    return env


def _wrapped(env: Any, config: EnvConfig) -> Any:
    for wrapper in config.wrappers:
        with importing(split_path(wrapper.path)[0]):
            wrap = imported(wrapper.path, "env.wrappers")
        env = wrap(env, **as_annotated(wrap, wrapper.kwargs))
    return env


def make_copy(config: EnvConfig) -> gymnasium.Env:
    """`make_env`, for an env that has been made once before."""
    try:
        return make_env(config)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        advice = "If it allows only one on a machine, set env.num_envs to 1"
        if isinstance(error, FileNotFoundError):
            advice = "On a cluster, a data file reaches the nodes only from inside a package, and is found by __file__"
        raise CopyError(f"One copy of the env could be made, and a further one could not. {advice}") from error


def _source(env_id: str | type[Task]) -> Any:
    """The factory that an id names, or the id that it is registered under."""
    # Without a handler MuJoCo writes MUJOCO_LOG.TXT into the working folder.
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(log.debug)
    if not isinstance(env_id, str):
        return env_id
    if "dm_control/" in env_id and "dm_control.mujoco" not in sys.modules and find_spec("dm_control"):
        _import_dm_control()
    module, _, name = env_id.rpartition(":")
    module = module or ("ale_py" if name.startswith("ALE/") else "")  # to import first, since it registers the id
    with importing(module or split_path(name)[0]):
        if module and callable(getattr(module_named(module, "env.id"), name.partition(".")[0], None)):
            return imported(env_id, "env.id")
        if (module == SCRIPT or (not module and "." in name)) and not _versions(name):
            return imported(env_id, "env.id")
    return _registered(name)


def _import_dm_control() -> None:
    """Left to itself, it warns in every process that there is no screen, and prints each of MuJoCo's warnings."""
    handler = mujoco.get_mju_user_warning()
    with warnings.catch_warnings(action="ignore"):
        import_module("dm_control.mujoco")
    mujoco.set_mju_user_warning(handler)


def _from_registry(env_id: str, **kwargs: Any) -> gymnasium.Env:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is out of date")  # it would repeat for every env
        return gymnasium.make(env_id, **{"disable_env_checker": True} | _for_registered(env_id, kwargs))


def _for_registered(env_id: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """`as_annotated`, for the class or function behind an id."""
    maker: Any = gymnasium.registry[env_id].entry_point
    if isinstance(maker, str):
        with importing(split_path(maker)[0]):
            maker = load_env_creator(maker)
    return as_annotated(maker, kwargs) if maker else kwargs


def _from_factory(factory: Callable[..., Any], max_episode_steps: int | None = None, **kwargs: Any) -> gymnasium.Env:
    env = factory(**as_annotated(factory, kwargs))
    if isinstance(env, VectorEnv):
        raise InputError("env.id: the factory returned a vector env. Set env.vector")
    if isinstance(env, Task):
        raise InputError(f"env.id: the factory returned a vmpo.Task. Name its class, {type(env).__name__}, instead")
    if not isinstance(env, gymnasium.Env):
        old = f". {OLD_API}" if any(each.__module__ == "gym.core" for each in type(env).__mro__) else ""
        raise InputError(f"env.id: the factory returned a {type(env).__name__}, not a gymnasium.Env{old}")
    return TimeLimit(env, max_episode_steps) if max_episode_steps else env


def _versions(env_id: str) -> list[str]:
    """The registered ids that differ from `env_id` in their version at most."""
    try:
        namespace, name, _ = parse_env_id(env_id)
    except gymnasium.error.Error:
        return []
    return [key for key, spec in gymnasium.registry.items() if (spec.namespace, spec.name) == (namespace, name)]


def _registered(env_id: str) -> str:
    if not _versions(env_id):
        hint = nearest(env_id, (key for key in gymnasium.registry if not _retired(key)))
        raise InputError(
            f"unknown env '{env_id}'.{hint} An env of your own is named module:Id, "
            "where importing the module registers it."
        )
    namespace, name, version = parse_env_id(env_id)
    newest = get_env_id(namespace, name, find_highest_version(namespace, name))
    if env_id in gymnasium.registry and not _retired(env_id):
        return env_id
    if version is None:
        return newest
    raise InputError(f"env '{env_id}' is retired or does not exist. Use {newest}.")


def _retired(env_id: str) -> bool:
    """gymnasium keeps such ids, with an entry point of its own that only raises."""
    return getattr(gymnasium.registry[env_id].entry_point, "__module__", "") == "gymnasium.envs"
