"""What sampling and learning cost on this machine, from a few steps and updates before the run starts."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from timeit import timeit

import numpy as np

from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.records import Unrolls
from vmpo.data.spaces import Spaces
from vmpo.envs.backends import is_task
from vmpo.networks.modes import own_threads
from vmpo.roles.learner import Learner
from vmpo.roles.sampler import Sampler
from vmpo.runtime.sizing import LARGEST_GROUP

_STEPS, _UPDATES = 4, 2
_GROWTH = 8
_SLOW_SECONDS = 0.1  # a trial that takes this long is not repeated
_SLOW_TO_MAKE = 0.25  # seconds for a group's envs, after which no larger one is made


class Costs:
    """Each is measured when it is first asked for. They raise what the env or the learner does."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config, self.spaces = config, spaces
        self._updates: dict[int, float] = {}

    def step_seconds(self, envs: int) -> float:
        """One step of a group of this many envs on one core, with the policy's forward pass."""
        fixed, each, _ = self._sampling
        return fixed + each * envs

    def update_seconds(self, threads: int) -> float:
        """One replica's part of an update on the CPU, with its share of a round's other work."""
        if threads not in self._updates:
            self._updates[threads] = _on_threads(threads, self._train) / _UPDATES
        return self._updates[threads]

    @cached_property
    def _sampling(self) -> tuple[float, float, Unrolls]:
        """A line through a group of one env and the first larger one in which the envs take most of the time."""
        config = override(self.config, {"batch.unroll_length": _STEPS})
        size, most = len(config.env.each_task()), min(config.env.num_envs, LARGEST_GROUP)
        seconds: dict[int, float] = {}  # by size
        compiles = any(is_task(task.id) for task in config.env.each_task())  # as the first group is made
        while True:
            started = time.perf_counter()
            with closing(Sampler(config, self.spaces, [size], np.random.SeedSequence(0))) as sampler:
                is_slow = time.perf_counter() - started > _SLOW_TO_MAKE and (bool(seconds) or not compiles)
                unrolls = sampler.sample(0)[1]
                seconds[size] = _on_threads(1, lambda: sampler.sample(0)) / _STEPS
            fewest = min(seconds)
            if is_slow or size >= most or seconds[size] > min(3 * seconds[fewest], _SLOW_SECONDS / _STEPS):
                break
            size = min(size * _GROWTH, most)
        each = max(seconds[size] - seconds[fewest], 0) / (size - fewest) if size > fewest else seconds[size] / size
        return max(seconds[size] - each * size, 0), each, unrolls

    @cached_property
    def _train(self) -> Callable[[], object]:
        """Train a short round, in which the sampled steps are repeated."""
        epochs = min(self.config.batch.epochs, _UPDATES)
        settings = {"batch.epochs": epochs, "batch.t_target": _UPDATES // epochs, "popart.warm_start": False}
        settings["batch.batch_size"] = -(-self.config.batch.batch_size // self.config.learner.replicas)
        config = override(
            self.config, settings | {"learner.replicas": 1, "learner.device": "cpu", "learner.compile": False}
        )
        learner, sampled = Learner(config, self.spaces), self._sampling[2]
        columns = np.arange(config.batch.round_unrolls) % sampled.valid.shape[1]

        def repeated(array: np.ndarray) -> np.ndarray:
            return array[np.arange(len(array) - _STEPS + config.batch.unroll_length) % _STEPS][:, columns]

        vector, images, *steps, task, state, _ = sampled
        fields = repeated(vector), tuple(map(repeated, images)), *map(repeated, steps), task[:, columns], state[columns]

        def train() -> None:
            learner.load([(Unrolls._make([*fields, learner.version]), slice(None))])
            learner.train(0.0)

        train()  # the first call is slow
        return train


def _on_threads(threads: int, work: Callable[[], object]) -> float:
    """The least seconds of a few tries."""
    with own_threads(threads):
        seconds = [timeit(work, number=1)]
        while len(seconds) < 3 and sum(seconds) < _SLOW_SECONDS:
            seconds.append(timeit(work, number=1))
    return min(seconds)
