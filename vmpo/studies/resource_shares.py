"""Divide this machine, or a cluster, equally among the runs that go at once."""

import os
from typing import NamedTuple

import torch

from vmpo.config import Config
from vmpo.errors import InputError
from vmpo.runtime.backends import connection
from vmpo.studies.timing_conditions import Conditions, counted
from vmpo.system.cpus import pinnable_cores, usable_cores


class Share(NamedTuple):
    conditions: Conditions
    samplers: int  # the run's cluster.samplers
    cores: tuple[int, ...] = ()  # of this machine. If there are none, the run is not pinned
    gpus: tuple[str, ...] = ()  # if there are none, the run is not restricted to particular GPUs


def divide_resources(config: Config, parallel: int) -> list[Share]:
    """What a run with this config gets, in each of the `parallel` places."""
    on_cluster = config.cluster.backend == "ray" and bool(config.cluster.address)
    if parallel == 1:
        return [Share(Conditions(1, 0 if on_cluster else usable_cores(), on_cluster), config.cluster.samplers)]
    # With no learner.threads, a learner takes only cores that its samplers leave.
    learner_cores = config.learner.replicas * (config.learner.threads or 1)
    return (_divide_cluster if on_cluster else _divide_machine)(config, parallel, learner_cores)


def _divide_machine(config: Config, parallel: int, learner_cores: int) -> list[Share]:
    cores, count = pinnable_cores(), torch.cuda.device_count() * (config.learner.device != "cpu")
    gpus = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))).split(",")[:count]
    if not (each := len(cores) // parallel):
        raise InputError(
            f"--parallel: {parallel} runs at once need a core each, and this process can pin {len(cores)}. "
            "Lower it, or give a cluster.address"
        )
    gpus_each = max(count // parallel, min(config.learner.replicas, count))
    crowding = ""
    if gpus_each * parallel > count:  # nothing reserves them here, so no run waits for one
        crowding = f"{parallel} runs share {counted(count, 'GPU')}"
    elif config.cluster.backend == "ray" and config.cluster.samplers * (config.cluster.sampler_cores or 1) > each:
        crowding = f"a run's {config.cluster.samplers} samplers share {counted(each, 'core')}"
    elif learner_cores > each:
        crowding = f"a run's {learner_cores} learner threads share {counted(each, 'core')}"
    return [
        Share(
            Conditions(parallel, each, False, crowding),
            config.cluster.samplers,
            tuple(cores[place::parallel][:each]),  # so hyperthreads, which are numbered far apart, stay together
            tuple(gpus[(place * gpus_each + index) % count] for index in range(gpus_each)),
        )
        for place in range(parallel)
    ]


def _divide_cluster(config: Config, parallel: int, learner_cores: int) -> list[Share]:
    """Divide a cluster, and refuse runs that do not fit: they would wait, and fail after cluster.start_seconds."""
    from vmpo.runtime.on_ray.placement import cluster_size

    def require(needed: int, things: str, present: int) -> None:
        if needed * parallel > present:
            raise InputError(
                f"--parallel: {parallel} runs at once need {needed * parallel} {things}, and the cluster has {present}"
            )

    with connection(config):
        nodes, cpus, gpus = cluster_size()
    each, reserved = cpus // parallel, config.learner.replicas if nodes > 1 else 0
    width, free = config.cluster.sampler_cores or 1, min(each - reserved, config.env.num_envs)
    samplers = config.cluster.samplers or max(config.cluster.min_samplers, free // width)
    sampling = samplers * width
    roles = counted(samplers, "sampler") + f" and {counted(reserved, 'learner')}" * bool(reserved)
    require(sampling + reserved, f"CPUs, for {roles} each", cpus)
    if config.learner.device == "cuda" or (config.learner.device == "auto" and gpus):
        require(config.learner.replicas, "GPUs for their learners, unless learner.device is cpu", gpus)

    # Ray counts CPUs and pins nothing, so a run that keeps more busy than its share takes them from the others.
    busy = sampling + learner_cores if config.sync.mode == "async" else max(sampling, learner_cores)
    crowding = f"runs share cores, as one in {config.sync.mode} keeps {busy} busy and has {each}" * (busy > each)
    return [Share(Conditions(parallel, each, True, crowding), samplers)] * parallel
