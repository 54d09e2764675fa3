"""Independent random streams from one run seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    NETWORKS = 0
    BATCHES = 1
    SAMPLER = 2
    EVALUATION = 3


def stream(seed: int, kind: Stream, *place: int) -> np.random.SeedSequence:
    """The stream at one place in a run, such as a sampler's slot and how often it has been started."""
    return np.random.SeedSequence(seed, spawn_key=(kind, *place))


def integers(sequence: np.random.SeedSequence, count: int) -> list[int]:
    """Seeds for `count` envs, below 2^31 because envs hand them on to simulators that take a C int."""
    return [int(seed) for seed in np.random.default_rng(sequence).choice(2**31, count, replace=False)]
