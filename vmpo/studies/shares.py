"""Divide this machine, or a cluster, equally among the runs that go at once."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch

from vmpo.config import Config
from vmpo.errors import InputError
from vmpo.studies.circumstances import Circumstances, counted
from vmpo.system.cpus import usable_cores

if TYPE_CHECKING:
    from vmpo.runtime.on_ray.capacity import Capacity

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Share(NamedTuple):
    circumstances: Circumstances
    samplers: int  # the run's cluster.samplers
    cores: tuple[int, ...] = ()  # of this machine; empty leaves them as they are, and so for the GPUs
    gpus: tuple[str, ...] = ()


def shares_of(configs: dict[str, Config], parallel: int) -> dict[str, list[Share]]:
    """For each arm, what a run of it gets in each of the `parallel` places."""
    shares, clusters = {}, {}
    for name, config in configs.items():
        address = config.cluster.address if config.cluster.backend == "ray" else ""
        if parallel == 1:
            whole = Circumstances(cores=0 if address else usable_cores(), on_cluster=bool(address))
            shares[name] = [Share(whole, config.cluster.samplers)]
        elif address:
            from vmpo.runtime.on_ray.capacity import capacity

            if address not in clusters:
                clusters[address] = capacity(config)
            shares[name] = [_of_cluster(config, parallel, clusters[address])] * parallel
        else:
            shares[name] = _of_machine(config, parallel)
    return shares


def _learner_cores(config: Config) -> int:
    """With no learner.threads, any more than one each are those of samplers that wait."""
    return config.learner.replicas * (config.learner.threads or 1)


def _of_machine(config: Config, parallel: int) -> list[Share]:
    cores, gpus = _cores(), _gpus() if config.learner.device != "cpu" else []
    if not (each := len(cores) // parallel):
        raise InputError(
            f"--parallel: {parallel} runs at once need a core each, and this process may use {len(cores)}. "
            "Lower it, or give a cluster.address"
        )
    gpus_each = max(len(gpus) // parallel, min(config.learner.replicas, len(gpus)))
    samplers = config.cluster.samplers if config.cluster.backend == "ray" else 1
    crowding = ""
    if gpus_each * parallel > len(gpus):  # nothing reserves them here, so no run waits for one
        crowding = f"{parallel} runs share {counted(len(gpus), 'GPU')}"
    elif samplers > each:
        crowding = f"a run's {samplers} samplers share {counted(each, 'core')}"
    elif (threads := _learner_cores(config)) > each:
        crowding = f"a run's {threads} learner threads share {counted(each, 'core')}"
    return [
        Share(
            Circumstances(parallel, each, False, crowding),
            config.cluster.samplers,
            tuple(cores[place * each : (place + 1) * each]),
            tuple(gpus[(place * gpus_each + index) % len(gpus)] for index in range(gpus_each)),
        )
        for place in range(parallel)
    ]


def _of_cluster(config: Config, parallel: int, cluster: "Capacity") -> Share:
    """A run that does not fit would wait for another to end, and give up after cluster.start_seconds."""

    def require(needed: int, things: str, present: int) -> None:
        if needed * parallel > present:
            raise InputError(
                f"--parallel: {parallel} runs at once need {needed * parallel} {things}, and the cluster has {present}"
            )

    each, learners = cluster.cpus // parallel, config.learner.replicas
    reserved = learners if cluster.nodes > 1 else 0
    samplers = config.cluster.samplers or max(config.cluster.min_samplers, min(each - reserved, config.env.num_envs))
    roles = counted(samplers, "sampler") + f" and {counted(reserved, 'learner')}" * bool(reserved)
    require(samplers + reserved, f"CPUs, for {roles} each", cluster.cpus)
    if config.learner.device == "cuda" or (config.learner.device == "auto" and cluster.gpus):
        require(learners, "GPUs for their learners, unless learner.device is cpu", cluster.gpus)

    # Ray counts CPUs and pins nothing, so a run that keeps more busy than its share takes them from the others.
    learning = _learner_cores(config)
    busy = samplers + learning if config.sync.mode == "async" else max(samplers, learning)
    crowding = f"runs share cores, as one in {config.sync.mode} keeps {busy} busy and has {each}" * (busy > each)
    return Share(Circumstances(parallel, each, True, crowding), samplers)


def _cores() -> list[int]:
    """The threads of one physical core come together, so that they go to one run."""

    def siblings(core: int) -> str:
        with suppress(OSError):
            return Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
        return ""

    if not hasattr(os, "sched_setaffinity"):
        raise InputError("--parallel needs a cluster.address here, since this system cannot pin a process to cores")
    physical: dict[str, list[int]] = {}
    for core in sorted(os.sched_getaffinity(0)):
        physical.setdefault(siblings(core), []).append(core)
    cores = [core for threads in physical.values() for core in threads]
    with suppress(OSError, ValueError):  # a container may see every core, and have the time of only a few
        quota, period = map(int, _QUOTA.read_text().split())
        return cores[: max(quota // period, 1)]
    return cores


def _gpus() -> list[str]:
    """By the names that CUDA_VISIBLE_DEVICES takes."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
