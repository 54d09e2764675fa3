"""Fit a run to its machine: how many samplers, with how many cores and envs each, and how many learner threads.

Only keys that are 0 are chosen. Where more than one choice is left, measured costs decide.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.spaces import Spaces
from vmpo.errors import RunError
from vmpo.networks.size import network_size
from vmpo.roles.coordinator import split_envs

SIZE_KEYS = ("cluster.samplers", "cluster.sampler_cores", "env.group_size", "learner.threads")
# From benchmarks/scale/coordination.py, and `make gpu-check` on an H100.
TICKET_SECONDS, CORE_SECONDS, GPU_UPDATE_SECONDS = 1.3e-3, 0.9e-3, 1e-3
LARGEST_GROUP, _SMALLEST_GROUP = 512, 16  # beyond the first, a step's arrays no longer stay in a core's cache
_MOST_THREADS, _MOST_SAMPLER_CORES = 16, 16
_WORK_A_THREAD = 1.5e7  # multiplications in a batch's forward pass. With less, the threads mostly wait for each other
_FEWEST_IN_SYNC = 4  # samplers. So a small machine measures nothing, and the same command always makes the same choice
_HEADROOM = 1.25  # an env may cost more once its policy has learnt, and a spare sampler only waits
_TOLERANCE = 1.05  # of the best time, within which fewer cores and then smaller groups win


class Machine(NamedTuple):
    nodes: tuple[int, ...]  # the cores that the run may use on each
    learner_cores: int  # the most that the learner's threads can have
    has_gpu: bool = False  # for the learner

    @property
    def cores(self) -> int:
        return max(sum(self.nodes), 1)

    def room(self, sampler_cores: int) -> int:
        """How many samplers of that size the nodes hold."""
        return sum(cores // sampler_cores for cores in self.nodes)


class Costs(Protocol):
    def step_seconds(self, envs: int) -> float: ...

    def update_seconds(self, threads: int) -> float: ...


class Size(NamedTuple):
    samplers: int
    sampler_cores: int
    group_size: int
    threads: int

    def applied_to(self, config: Config) -> Config:
        return override(config, dict(zip(SIZE_KEYS, self, strict=True)))


def fit_inline(config: Config, spaces: Spaces, machine: Machine) -> Config:
    """The roles take turns, so each may use every core."""
    samplers = config.cluster.samplers or 1
    group = config.env.group_size or min(_share(config, samplers), LARGEST_GROUP * machine.cores)
    return Size(samplers, 1, group, _thread_choices(config, spaces, machine)[-1]).applied_to(config)


def fit(config: Config, spaces: Spaces, machine: Machine, costs: Costs) -> Config:
    """The smallest size that is about as fast as any."""
    sizes = sorted(_choices(config, spaces, machine), key=lambda size: (size.samplers * size.sampler_cores, *size[1:]))
    if sizes[1:]:
        with suppress(RunError):  # the run itself will report it, or get past it
            seconds = [round_seconds(size.applied_to(config), machine, costs) for size in sizes]
            sizes = [next(size for size, own in zip(sizes, seconds, strict=True) if own <= _TOLERANCE * min(seconds))]
    return sizes[-1].applied_to(config)


def round_seconds(config: Config, machine: Machine, costs: Costs) -> float:
    """An estimate, for a config with no key left to choose."""
    batch, samplers, cores = config.batch, config.cluster.samplers, config.cluster.sampler_cores
    sizes = [size for own in split_envs(config) for size in own]
    tickets = batch.round_unrolls * len(sizes) / sum(sizes)
    work = _HEADROOM * batch.unroll_length * costs.step_seconds(-(-max(sizes) // cores)) + (cores - 1) * CORE_SECONDS
    update = GPU_UPDATE_SECONDS if machine.has_gpu else costs.update_seconds(config.learner.threads)
    learning, driving = batch.t_target * batch.epochs * update, tickets * TICKET_SECONDS
    if config.sync.mode == "sync":
        return -(-tickets // samplers) * work + driving + learning
    sampling = tickets * (work + TICKET_SECONDS) / samplers
    core_seconds = tickets * work * cores + learning * config.learner.threads * config.learner.replicas
    # Only `max_lag` + 1 rounds can be under way at once, each of which is first sampled and then trained.
    under_way = (max(sampling, work) + driving + learning) / (config.sync.max_lag + 1)
    # A driver that works over half of the time keeps samplers waiting.
    return max(sampling, learning, 2 * driving, under_way, core_seconds / machine.cores)


def _choices(config: Config, spaces: Spaces, machine: Machine) -> Iterator[Size]:
    threads = _thread_choices(config, spaces, machine)
    for samplers, cores in _sampler_choices(config, machine, threads):
        share = _share(config, samplers * cores)
        groups = [config.env.group_size or min(share, LARGEST_GROUP)]
        if config.sync.mode == "sync":  # the learner has the cores of the samplers, who wait
            yield Size(samplers, cores, groups[0], threads[-1])
            continue
        if not config.env.group_size:  # with smaller ones, a sampler takes new weights more often
            groups += [size for size in (-(-share // 2), -(-share // 4)) if _SMALLEST_GROUP <= size < groups[0]]
            own_envs = -(-config.env.num_envs // (samplers * cores))
            groups += [own_envs] * (share < own_envs <= min(share * config.sync.max_lag, LARGEST_GROUP))
        spare = (machine.cores - samplers * cores) // config.learner.replicas  # threads that share a core stall
        fitting = [count for count in threads if count <= spare] or threads[:1]
        yield from (Size(samplers, cores, group, count) for group in groups for count in fitting)


def _sampler_choices(config: Config, machine: Machine, threads: list[int]) -> set[tuple[int, int]]:
    """Each as the samplers and the cores of each."""
    cluster, unrolls = config.cluster, config.batch.round_unrolls
    if cluster.samplers:
        return {(cluster.samplers, cluster.sampler_cores or 1)}
    # More cores than the rounds under way have unrolls could never all work.
    most = min(machine.cores, config.env.num_envs, unrolls * (config.sync.lag_bound + 1))
    if config.sync.mode == "sync":
        totals = [count for count in _doubling(most) if count >= min(most, _FEWEST_IN_SYNC)]
    else:
        beside = [machine.cores - count * config.learner.replicas for count in threads]
        totals = [*_doubling(most), *(count * 3 // 4 for count in _doubling(most)), *beside]
    # Each of these widths fills its kind of node.
    even = [cores // -(-cores // _MOST_SAMPLER_CORES) for cores in machine.nodes if cores]
    widths = [cluster.sampler_cores] if cluster.sampler_cores else sorted({*_doubling(_MOST_SAMPLER_CORES), *even})
    fitting = {
        (min(total // cores, machine.room(cores)), cores) for total in totals if total <= most for cores in widths
    }
    # The driver keeps up with a few samplers of any size, so only many are made wider.
    return {
        (max(samplers, cluster.min_samplers), cores)
        for samplers, cores in fitting
        if cores == widths[0] or samplers >= max(cluster.min_samplers, _MOST_SAMPLER_CORES)
    }


def _thread_choices(config: Config, spaces: Spaces, machine: Machine) -> list[int]:
    """In rising order. The most is counted and not timed, so that a seed in sync gives the same weights again."""
    if config.learner.threads or machine.has_gpu:
        return [config.learner.threads or 1]
    rows, replicas = config.batch.batch_size * config.batch.unroll_length, config.learner.replicas
    useful = int(rows * network_size(config, spaces).multiplications / _WORK_A_THREAD)
    return _doubling(max(min(min(useful, machine.learner_cores) // replicas, _MOST_THREADS), 1))


def _share(config: Config, cores: int) -> int:
    """Of a round's unrolls, for each core that samples."""
    return -(-min(config.batch.round_unrolls, config.env.num_envs) // cores)


def _doubling(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(most.bit_length()))})
