"""Which kind of batch steps an env, and why. A new kind is an `EnvBatch`, and a branch in `choose_backend`."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import mujoco

from vmpo.config import EnvConfig
from vmpo.envs.atari import AtariEnvs, ale_settings, make_ale
from vmpo.envs.batch import EnvBatch
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.make import make_bare_env, make_copy, make_env, make_task, make_users_vector, task_class
from vmpo.envs.robots.batched import TaskEnvs, rehearse
from vmpo.envs.robots.counterpart import Counterpart
from vmpo.envs.robots.counterpart_check import difference
from vmpo.envs.robots.suites import IN_WORDS, counterpart
from vmpo.envs.robots.task import Task
from vmpo.envs.serial import SerialEnvs
from vmpo.envs.user_errors import isolated
from vmpo.envs.vector import VectorEnvs
from vmpo.errors import EnvError, InputError
from vmpo.physics.check import SIMULATIONS
from vmpo.physics.kernel import Uses

_EXAMINED: dict[str, str | None] = {}
log = logging.getLogger(__name__)


class Backend(NamedTuple):
    # Makes a batch of each size, and adds whatever must be closed to the `OpenEnvs`.
    make: Callable[[EnvConfig, list[int], OpenEnvs], list[EnvBatch]]
    reason: str  # why it is not the lanes, which are the fastest. Empty if it is
    separate_envs: bool = False  # each env is an object, whose memory can be measured on a copy


def choose_backend(config: EnvConfig, precision: str = "float32", threads: int = 1) -> Backend:
    """The fastest backend that can step one task's envs. It compiles nothing."""
    not_a_task = f"lanes step a vmpo.Task, {IN_WORDS}, and not {config.id}"
    if config.vector:
        return Backend(_users_vector, "env.vector makes its own envs")
    if not is_task(config.id) and ale_settings(config):
        return Backend(_atari, not_a_task, separate_envs=True)
    if config.wrappers:
        return Backend(serial, "env.wrappers need an object for each env", separate_envs=True)
    # From here on the env is bare, so a batch that is written for its id may take its place.
    if not is_task(config.id):
        return Backend(serial, not_a_task, separate_envs=True)
    if (kind := counterpart(config.id)) and _differs(config, kind):
        return Backend(serial, f"vmpo's {config.id} differs from the one that is installed", separate_envs=True)
    with closing(OpenEnvs()) as opened:
        uses, reason = rehearse(_task_maker(config, opened)(), config.physics)
    return Backend(partial(_task_envs, "mujoco" if reason else config.physics, precision, uses, threads), reason)


def is_task(env_id: str | type[Task]) -> bool:
    return bool(counterpart(env_id) or task_class(env_id))


def check_physics(config: EnvConfig) -> None:
    """If the samplers will not use lanes, say why before they start, or refuse."""
    for task in config.each_task():
        with isolated():
            if reason := choose_backend(task).reason:
                report_no_lanes(task, reason)


@contextmanager
def compiling_meanwhile(config: EnvConfig) -> Iterator[None]:
    """Compile the kernels that the samplers will need, in a thread that runs none of the user's code."""
    with ThreadPoolExecutor(1) as thread:
        with suppress(EnvError), isolated(), closing(OpenEnvs()) as opened:  # a sampler will report any error
            for task in config.each_task():
                if not (backend := choose_backend(task)).reason:
                    (envs,) = backend.make(task, [SIMULATIONS], opened)
                    assert isinstance(envs, TaskEnvs)
                    envs.reset_without_compiling(range(SIMULATIONS))
                    thread.submit(getattr, envs.sim, "in_lanes")
        yield


def report_no_lanes(config: EnvConfig, reason: str) -> None:
    """Refuse if lanes were demanded. Otherwise give the reason, where the user may have expected them."""
    if config.physics == "lanes":
        raise InputError(f"env.physics is lanes, but {reason}")
    if config.physics == "auto" and is_task(config.id):
        log.warning("note: %s runs on MuJoCo, not in lanes: %s", config.id, reason)


def serial(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    return [SerialEnvs([opened.add(make_copy(config)) for _ in range(size)]) for size in sizes]


def _task_envs(
    physics: str, precision: str, uses: Uses, threads: int, config: EnvConfig, sizes: list[int], opened: OpenEnvs
) -> list[EnvBatch]:
    make = _task_maker(config, opened)
    return [TaskEnvs(make(), size, physics, precision, uses, threads) for size in sizes]


def _task_maker(config: EnvConfig, opened: OpenEnvs) -> Callable[[], Task]:
    if ours := counterpart(config.id):
        return partial(ours, opened.add(make_env(config)), config.log)
    kind = task_class(config.id)
    assert kind
    return partial(make_task, kind, **_without_rendering(config))


def _users_vector(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    return [VectorEnvs(opened.add(make_users_vector(config, size))) for size in sizes]


def _atari(config: EnvConfig, sizes: list[int], opened: OpenEnvs) -> list[EnvBatch]:
    return [AtariEnvs(opened.add(make_ale(config, size))) for size in sizes]


def _differs(config: EnvConfig, kind: type[Counterpart]) -> bool:
    """Whether vmpo's task differs from the suite's env. A process asks once."""
    kwargs = _without_rendering(config)
    if (key := repr((config.id, kwargs, config.log))) not in _EXAMINED:
        with closing(make_bare_env(config.id, **kwargs)) as env:
            _EXAMINED[key] = how = difference(env, kind, config.log)
        if how:
            versions = f"gymnasium {gymnasium.__version__} and MuJoCo {mujoco.__version__}"
            log.warning("note: %s runs as gymnasium's envs. vmpo's differ under %s: %s", config.id, versions, how)
    return _EXAMINED[key] is not None


def _without_rendering(config: EnvConfig) -> dict[str, Any]:
    return {name: value for name, value in config.kwargs.items() if name != "render_mode"}
