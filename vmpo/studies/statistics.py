"""Confidence intervals for a few seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


def t_quantile(degrees: float, share: float) -> float:
    """The t within which Student's distribution has `share` of its mass."""
    # With t = sqrt(degrees) tan(angle), the density over the angle is a power of its cosine.
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(share * mass[-1], mass, edges[1:]))


class Seeds(NamedTuple):
    """One figure for each seed of an arm."""

    values: Sequence[float]
    chance: float = 0.0  # the variance of a seed's figure that is due to how it is measured, as by sampling episodes

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def variance_of_mean(self) -> float:
        """The variance across seeds is floored at `chance`, in case the seeds happen to score alike."""
        return max(float(np.var(self.values, ddof=1)), self.chance) / len(self.values)


def margin(seeds: Seeds) -> float:
    """Half the width of the mean's 95% interval. It needs two seeds."""
    return t_quantile(len(seeds.values) - 1, 0.95) * math.sqrt(seeds.variance_of_mean)


def welch_margin(left: Seeds, right: Seeds, confidence: float) -> float:
    """Half the width of Welch's interval for the difference of the means. It needs two seeds on each side."""
    sizes = np.array([len(left.values), len(right.values)])
    variances = np.array([left.variance_of_mean, right.variance_of_mean])
    if not variances.any():
        # Each arm's seeds tie. If a seed ends in one of two ways at random, that happens with this chance.
        return 0.0 if 2.0 ** (1 - sizes.sum()) <= 1 - confidence else math.inf
    degrees = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return t_quantile(degrees, confidence) * math.sqrt(variances.sum())
