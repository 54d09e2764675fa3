"""Refuse a run that cannot fit in memory, before it takes the machine down. Each estimate errs on the low side."""

import tracemalloc
from contextlib import closing

import psutil

from vmpo.config import Config, EnvConfig
from vmpo.data.spaces import Spaces
from vmpo.envs.backends import choose_backend
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.make import make_copy
from vmpo.envs.serial import SerialEnvs
from vmpo.envs.user_errors import isolated
from vmpo.errors import InputError
from vmpo.learning.device import expects_gpu
from vmpo.networks.size import network_size
from vmpo.system.memory import memory_limit

MAX_ROUND_BYTES = 8 * 2**30
MAX_ENV_OBJECTS = 200_000
_LEARNER_COPIES = 10  # the weights, their gradient and Adam's moments, plus the copies that a save makes
_MOST_SAMPLED, _ENVS_A_SAMPLE = 8, 32
_RESIDENT_NOISE = 4 * 2**20
_BATCH_KEYS = "batch.unroll_length, batch.batch_size or batch.t_target"
_NETWORK_KEYS = "policy.hidden, policy.value_hidden, policy.core_size or policy.core_layers"


def require_room(config: Config, spaces: Spaces) -> None:
    vector, images = spaces.layout.empty(1)
    row = sum(array.nbytes for array in (vector, *images))
    a_round = config.batch.round_unrolls * (config.batch.unroll_length + 1) * row
    if a_round > MAX_ROUND_BYTES:
        raise InputError(
            f"a round's observations would take {a_round / 2**30:,.0f} GiB; the limit is {MAX_ROUND_BYTES // 2**30}. "
            f"Lower {_BATCH_KEYS}"
        )
    weights, units, _ = network_size(config, spaces)  # which also refuses networks that do not fit the spaces
    if config.cluster.backend == "ray" and config.cluster.address:  # its nodes may not even exist yet
        return
    batch_rows = config.batch.batch_size * config.batch.unroll_length
    on_cpu = not expects_gpu(config.learner.device)
    needs = {
        ("the envs", "env.num_envs"): config.env.num_envs * (row + _bytes_an_env(config.env)),
        ("the networks", _NETWORK_KEYS): 4 * weights * _LEARNER_COPIES * config.learner.replicas,
        ("a round", _BATCH_KEYS): 2 * a_round,  # as sampled, and as joined
        ("an update", f"batch.unroll_length, batch.batch_size, {_NETWORK_KEYS}"): 4 * units * batch_rows * on_cpu,
    }
    if (total := sum(needs.values())) > (memory := memory_limit()):
        (part, keys), size = max(needs.items(), key=lambda need: need[1])
        raise InputError(
            f"the run needs at least {total / 2**30:,.1f} GiB of memory, {size / 2**30:,.1f} of them for {part}, "
            f"and may use {memory / 2**30:,.1f} here. Lower {keys}"
        )


def _bytes_an_env(config: EnvConfig) -> float:
    """The memory of one env, measured on only a few copies so as to add little to the start-up time."""
    share = config.num_envs // len(tasks := config.each_task())
    with isolated():
        objects = [task for task in tasks if choose_backend(task).separate_envs]
    if share * len(objects) > MAX_ENV_OBJECTS:
        raise InputError(
            f"env.num_envs is {config.num_envs:,}, and each {config.title} is an object that takes its own memory "
            f"and time to make; the limit on one machine is {MAX_ENV_OBJECTS:,}. Lower env.num_envs"
        )
    count = min(share // _ENVS_A_SAMPLE, _MOST_SAMPLED)
    return sum(_growth(task, count) for task in objects) / (count * len(tasks)) if count else 0


def _growth(task: EnvConfig, count: int) -> int:
    """The bytes that `count` more envs take. tracemalloc misses a simulator's memory, and the RSS is coarse."""
    process, was_tracing = psutil.Process(), tracemalloc.is_tracing()
    with isolated(), closing(OpenEnvs()) as envs:
        SerialEnvs([envs.add(make_copy(task))]).reset([0])  # what the first one loads, the others share
        tracemalloc.start()
        try:
            traced, resident = tracemalloc.get_traced_memory()[0], process.memory_info().rss
            for _ in range(count):
                SerialEnvs([envs.add(make_copy(task))]).reset([0])
            traced, resident = tracemalloc.get_traced_memory()[0] - traced, process.memory_info().rss - resident
            return max(traced, resident - _RESIDENT_NOISE)
        finally:
            if not was_tracing:
                tracemalloc.stop()
