"""Open the runtime that `cluster.backend` asks for."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext

from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.spaces import Spaces
from vmpo.envs.backends import compiling_meanwhile
from vmpo.errors import InputError
from vmpo.learning.device import expects_gpu
from vmpo.runtime.actor_runtime import ActorRuntime
from vmpo.runtime.inline import InlineRuntime
from vmpo.runtime.interface import Runtime
from vmpo.runtime.sizing import Machine, fit_inline
from vmpo.system.cpus import usable_cores

_ACTORS_ON_ANY_MACHINE = 32


def check_machine(config: Config) -> None:
    """Refuse what this machine cannot do, before Ray starts."""
    cluster, replicas = config.cluster, config.learner.replicas
    if cluster.backend == "inline" and replicas > 1:
        raise InputError(
            f"learner.replicas is {replicas}, and each is a Ray actor. With cluster.backend inline, give 1"
        )
    if cluster.backend == "inline" or not cluster.address:
        expects_gpu(config.learner.device)
        limit = max(_ACTORS_ON_ANY_MACHINE, 2 * usable_cores())
        wide = " times cluster.sampler_cores" * (cluster.sampler_cores > 1)
        samplers = (cluster.samplers or 1) * (cluster.sampler_cores or 1)
        for key, actors in {f"cluster.samplers{wide}": samplers, "learner.replicas": replicas}.items():
            if cluster.backend == "ray" and actors > limit:
                raise InputError(f"{key} is {actors}; without a cluster.address the limit here is {limit}")


def connection(config: Config) -> AbstractContextManager[None]:
    """Start or join the Ray that `config.cluster` asks for. Runs started within the context share it."""
    if config.cluster.backend == "inline":
        return nullcontext()
    from vmpo.runtime.on_ray.connection import connected

    return connected(config)


@contextmanager
def open_runtime(
    config: Config, spaces: Spaces, clock: Callable[[], float] = time.monotonic, only_to_evaluate: bool = False
) -> Iterator[Runtime]:
    if config.cluster.backend == "inline" or only_to_evaluate:
        cores, has_gpu = usable_cores(), not only_to_evaluate and expects_gpu(config.learner.device)
        config = override(config, {"cluster.min_samplers": 1})
        config = fit_inline(config, spaces, Machine((cores,), cores, has_gpu))
        with closing(InlineRuntime(config, spaces)) as inline:
            yield inline
        return

    from vmpo.runtime.on_ray.placement import Placement
    from vmpo.runtime.on_ray.ray_host import RayHost

    with ExitStack() as stack:
        # A private Ray takes about as long to start as a kernel to compile, and its samplers have this processor.
        with nullcontext() if config.cluster.address else compiling_meanwhile(config.env):
            stack.enter_context(connection(config))
        placement = stack.enter_context(closing(Placement(config, spaces)))
        host = RayHost(placement.config, spaces, placement)
        with closing(ActorRuntime(placement.config, host, clock, placement.samplers_at_start)) as runtime:
            yield runtime
