"""Refuse a run that cannot fit in memory, before it takes the machine down. Each estimate errs on the low side."""

import tracemalloc
from contextlib import closing
from itertools import pairwise

import psutil

from vmpo.config import Config, EnvConfig
from vmpo.data.spaces import Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.guard import in_passing
from vmpo.envs.make import is_batched, make_copy
from vmpo.envs.plain import reset
from vmpo.errors import InputError
from vmpo.learning.device import expects_gpu
from vmpo.networks.encoder import convolved
from vmpo.system.memory import memory_limit

MAX_ROUND_BYTES = 8 * 2**30
MAX_ENV_OBJECTS = 200_000
_LEARNER_COPIES = 10  # of the weights: with their gradient and Adam's moments, and all that twice more in a save
_MOST_SAMPLED, _ENVS_A_SAMPLE = 8, 32
_RESIDENT_NOISE = 4 * 2**20
_BATCH_KEYS = "batch.unroll_length, batch.batch_size or batch.t_target"
_NETWORK_KEYS = "policy.hidden, policy.value_hidden, policy.core_size or policy.core_layers"


def require_room(config: Config, spaces: Spaces) -> None:
    vector, images = spaces.empty(1)
    row = sum(array.nbytes for array in (vector, *images))
    a_round = config.batch.round_unrolls * (config.batch.unroll_length + 1) * row
    if a_round > MAX_ROUND_BYTES:
        raise InputError(
            f"a round's observations would take {a_round / 2**30:,.0f} GiB; the limit is {MAX_ROUND_BYTES // 2**30}. "
            f"Lower {_BATCH_KEYS}"
        )
    if config.cluster.backend == "ray" and config.cluster.address:  # its nodes may not even exist yet
        return
    weights, units = _network_size(config, spaces)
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


def _network_size(config: Config, spaces: Spaces) -> tuple[int, int]:
    """The weights of the dense layers and cores, and the numbers that an update keeps for each step."""
    policy, weights, units = config.policy, 0, 0
    images = [convolved(leaf) for leaf in spaces.image_leaves]
    features = sum(sum(leaf.sizes) or leaf.width for leaf in spaces.vector_leaves) + sum(each[-1] for each in images)
    if policy.encoder:  # whose size is not known
        images, features = [], 0
    gates = {"none": 0, "gru": 3, "lstm": 4}[policy.core]
    for hidden in (policy.hidden, policy.value_hidden)[: 1 if policy.shared else 2]:
        widths = [features, *hidden]
        weights += sum(inputs * outputs for inputs, outputs in pairwise(widths))
        weights += gates * policy.core_size * (widths[-1] + (2 * policy.core_layers - 1) * policy.core_size)
        units += sum(hidden) + sum(map(sum, images)) + gates * policy.core_size * policy.core_layers
    return weights, units


def _bytes_an_env(config: EnvConfig) -> float:
    """Measured on a few copies, which add little to the time that making them all takes."""
    share = config.num_envs // len(tasks := config.each_task())
    objects = [task for task in tasks if not is_batched(task)]
    if share * len(objects) > MAX_ENV_OBJECTS:
        raise InputError(
            f"env.num_envs is {config.num_envs:,}, and each {config.title} is an object that takes its own memory "
            f"and time to make; the limit on one machine is {MAX_ENV_OBJECTS:,}. Lower env.num_envs"
        )
    count = min(share // _ENVS_A_SAMPLE, _MOST_SAMPLED)
    return sum(_growth(task, count) for task in objects) / (count * len(tasks)) if count else 0


def _growth(task: EnvConfig, count: int) -> int:
    """Python's own count is exact but misses a simulator's memory. The kernel's has that, and is coarse."""
    process, was_tracing = psutil.Process(), tracemalloc.is_tracing()
    with in_passing(), closing(OpenEnvs()) as envs:
        reset(envs.add(make_copy(task)), seed=0)  # what the first one loads, the others share
        tracemalloc.start()
        try:
            traced, resident = tracemalloc.get_traced_memory()[0], process.memory_info().rss
            for _ in range(count):
                reset(envs.add(make_copy(task)), seed=0)
            traced, resident = tracemalloc.get_traced_memory()[0] - traced, process.memory_info().rss - resident
            return max(traced, resident - _RESIDENT_NOISE)
        finally:
            if not was_tracing:
                tracemalloc.stop()
