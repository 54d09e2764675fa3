"""Which kind of batch steps an env, and why. A new kind is an `EnvBatch`, and a branch in `choose_backend`."""

import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import mujoco

from vmpo.config import EnvConfig
from vmpo.envs.atari import AtariEnvs, ale_settings, make_ale
from vmpo.envs.batch import EnvBatch
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.locomotion.batched import LocomotionEnvs
from vmpo.envs.locomotion.check import difference
from vmpo.envs.locomotion.tasks import LOCOMOTION
from vmpo.envs.make import make_bare_env, make_copy, make_env, make_users_vector
from vmpo.envs.serial import SerialEnvs
from vmpo.envs.user_errors import isolated
from vmpo.envs.vector import VectorEnvs
from vmpo.errors import InputError
from vmpo.physics.check import MismatchError, checked_kernel
from vmpo.physics.kernel import REPORTS
from vmpo.physics.support import objection

LANES_IDS = [name for name, task in LOCOMOTION.items() if set(task.reads) <= set(REPORTS)]
_EXAMINED: dict[str, tuple[str | None, str | None]] = {}
log = logging.getLogger(__name__)


class Backend(NamedTuple):
    # Makes a batch of each size, and adds whatever must be closed to the `OpenEnvs`.
    make: Callable[[EnvConfig, list[int], OpenEnvs], list[EnvBatch]]
    reason: str  # why it is not the lanes, which are the fastest. Empty if it is
    separate_envs: bool = False  # each env is an object, whose memory can be measured on a copy


def choose_backend(config: EnvConfig) -> Backend:
    """The fastest backend that can step one task's envs. It compiles nothing."""
    not_covered = f"lanes cover {', '.join(LANES_IDS)}, and not {config.id}"
    if config.vector:
        return Backend(_users_vector, "env.vector makes its own envs")
    if ale_settings(config):
        return Backend(_atari, not_covered, separate_envs=True)
    if config.wrappers:
        return Backend(serial, "env.wrappers need an object for each env", separate_envs=True)
    if config.own_info_keys:
        return Backend(serial, "env.log needs an object for each env", separate_envs=True)
    # From here on the env is bare, so a batch that is written for its id may take its place.
    if config.id not in LOCOMOTION:
        return Backend(serial, not_covered, separate_envs=True)
    differs, unsupported = _examine(config)
    if differs:
        return Backend(serial, f"vmpo's {config.id} differs from the one that is installed", separate_envs=True)
    if config.id not in LANES_IDS:
        return Backend(on_mujoco, not_covered)
    if config.physics == "mujoco":
        return Backend(on_mujoco, "env.physics is mujoco")
    if unsupported:
        return Backend(on_mujoco, f"the model has {unsupported}")
    return Backend(in_lanes, "")


def check_physics(config: EnvConfig) -> None:
    """If the samplers will not use lanes, say why before they start, or refuse."""
    for task in config.each_task():
        with isolated():
            if reason := choose_backend(task).reason:
                report_no_lanes(task, reason)


def report_no_lanes(config: EnvConfig, reason: str) -> None:
    """Refuse if lanes were demanded. Otherwise give the reason, where the user may have expected them."""
    if config.physics == "lanes":
        raise InputError(f"env.physics is lanes, but {reason}")
    if config.physics == "auto" and config.id in LOCOMOTION:
        log.warning("note: %s runs on MuJoCo, not in lanes: %s", config.id, reason)


def serial(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    return [SerialEnvs([opened.add(make_copy(config)) for _ in range(size)]) for size in sizes]


def on_mujoco(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    env = opened.add(make_env(config))
    return [LocomotionEnvs(env, LOCOMOTION[config.id], size) for size in sizes]


def in_lanes(config: EnvConfig, sizes: list[int], opened: OpenEnvs, precision: str = "float32") -> list[EnvBatch]:
    """The kernel is compiled for this processor, so only now can it be checked. If it fails, MuJoCo steps the envs."""
    env: Any = opened.add(make_env(config))
    try:
        kernel = checked_kernel(env.unwrapped.model, env.unwrapped.frame_skip, precision)
    except MismatchError as error:
        report_no_lanes(config, str(error))
        kernel = None
    return [LocomotionEnvs(env, LOCOMOTION[config.id], size, kernel) for size in sizes]


def _users_vector(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    return [VectorEnvs(opened.add(make_users_vector(config, size))) for size in sizes]


def _atari(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    return [AtariEnvs(opened.add(make_ale(config, size))) for size in sizes]


def _examine(config: EnvConfig) -> tuple[str | None, str | None]:
    """How vmpo's batch differs from gymnasium's env, and what in its model the lanes lack. A process asks once."""
    kwargs = {name: value for name, value in config.kwargs.items() if name != "render_mode"}
    if (key := repr((config.id, kwargs))) not in _EXAMINED:
        with closing(make_bare_env(config.id, **kwargs)) as env:
            unsupported = objection(env.unwrapped.model)  # type: ignore[attr-defined]
            differs = difference(env, LOCOMOTION[config.id])
        _EXAMINED[key] = differs, unsupported
        if differs:
            versions = f"gymnasium {gymnasium.__version__} and MuJoCo {mujoco.__version__}"
            log.warning("note: %s runs as gymnasium's envs. vmpo's differ under %s: %s", config.id, versions, differs)
    return _EXAMINED[key]
