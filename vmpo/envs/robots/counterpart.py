"""A `Task` that stands in for a suite's env, so that it can be stepped in batches."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

import numpy as np

from vmpo.envs.robots.task import Task


class Counterpart(Task):
    """It reads its model and settings from one real env, so it takes the same keyword arguments."""

    generator: ClassVar[Callable[[int | None], Any]]  # the suite's own kind

    def __init__(self, env: Any, info_keys: Collection[str]) -> None:
        """Several tasks may share `env`. `info` has only the `info_keys`."""
        self.env, self.action_space, self.info_keys = env.unwrapped, env.action_space, info_keys
        self.max_episode_steps = env.spec.max_episode_steps if env.spec else None
        self.streams: dict[int, Any] = {}  # by env, so that a seed starts it as in the suite

    def reseed(self, ids: np.ndarray, seeds: Sequence[int | None]) -> None:
        super().reseed(ids, seeds)
        for index, seed in zip(ids.tolist(), seeds, strict=True):
            if seed is not None or index not in self.streams:
                self.streams[index] = type(self).generator(seed)
