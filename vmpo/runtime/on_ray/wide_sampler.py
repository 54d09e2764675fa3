"""A sampler with several cores. To the driver it is one actor, so a thousand cores need few tickets."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vmpo.data.partition import divide
from vmpo.data.records import SampleReport, Unrolls, Weights
from vmpo.runtime.on_ray.actors import Sampler, as_remote


class WideSampler(Sampler):
    """It steps one part of each group, and starts a `Sampler` on its node for each other part.

    Those run on the CPUs that this actor holds. Ray ends them when it ends, and if one of them is lost, so is it.
    """

    part: type = Sampler

    def __init__(self, *setup: Any) -> None:
        super().__init__(*setup)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        remote = as_remote(self.part, num_cpus=0, scheduling_strategy=here)
        self._others = [remote.remote(*setup) for _ in range(self.config.cluster.sampler_cores - 1)]

    def start(self, sizes: list[int], seed: np.random.SeedSequence, first_env: int, progress: float) -> None:
        cores = self.config.cluster.sampler_cores
        # This actor takes the last part, which is the smallest, since it also has the others to look after.
        parts = [list(part) for part in zip(*(divide(size, cores) for size in sizes), strict=True)]
        *theirs, own = zip(parts, seed.spawn(cores), accumulate(map(sum, parts), initial=first_env), strict=False)
        calls = [other.start.remote(*part, progress) for other, part in zip(self._others, theirs, strict=True)]
        super().start(*own, progress)
        _results(calls)

    def close(self) -> bool:
        calls = [other.close.remote() for other in self._others]
        return all([super().close(), *_results(calls)])

    def _sample(self, group: int, weights: Weights | None, progress: float) -> tuple[SampleReport, Unrolls]:
        shared = weights and ray.put(weights)
        calls = [handle for other in self._others for handle in other.sample.remote(group, shared, progress)]
        results: list[Any] = [*super()._sample(group, weights, progress), *_results(calls)]
        return SampleReport.joining(results[::2]), Unrolls.joining(results[1::2])


def _results(calls: Sequence[ray.ObjectRef]) -> list[Any]:
    try:
        return ray.get(list(calls))
    except RayTaskError as error:
        raise error.cause from None
