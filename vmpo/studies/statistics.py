"""Confidence intervals and significance tests for a few seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


def t_quantile(degrees: float, share: float) -> float:
    """The t within which Student's distribution has `share` of its mass."""
    # With t = sqrt(degrees) tan(angle), the density over the angle is a power of its cosine.
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(share * mass[-1], mass, edges[1:]))


class Seeds(NamedTuple):
    """An arm's final returns."""

    returns: Sequence[float]
    chance: float = 0.0  # the variance of a seed's return that is due to episode sampling alone

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def variance_of_mean(self) -> float:
        """The variance across seeds is floored at `chance`, in case the seeds happen to score alike."""
        return max(float(np.var(self.returns, ddof=1)), self.chance) / len(self.returns)


def margin(seeds: Seeds) -> float:
    """Half the width of the mean's 95% interval. It needs two returns."""
    return t_quantile(len(seeds.returns) - 1, 0.95) * math.sqrt(seeds.variance_of_mean)


def differ(left: Seeds, right: Seeds, confidence: float) -> bool:
    """Welch's test."""
    gap, sizes = abs(left.mean - right.mean), np.array([len(left.returns), len(right.returns)])
    variances = np.array([left.variance_of_mean, right.variance_of_mean])
    if not variances.any():
        # Each arm's seeds tie. If a seed ends in one of two ways at random, that happens with this chance.
        return not math.isclose(left.mean, right.mean) and 2.0 ** (1 - sizes.sum()) <= 1 - confidence
    degrees = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return gap > t_quantile(degrees, confidence) * math.sqrt(variances.sum())


def verdict(arms: Mapping[str, Seeds], failures: int) -> str:
    """One sentence on the arms' final returns."""
    caveat = f"; {failures} of the runs failed and gave no return" if failures else ""
    if len(arms) < 2 or min(len(seeds.returns) for seeds in arms.values()) < 2:
        return f"The seeds cannot tell the arms apart, because that takes two finished seeds in each arm{caveat}."
    best, *others = sorted(arms, key=lambda name: -arms[name].mean)
    confidence = 1 - 0.05 / math.comb(len(arms), 2)  # Bonferroni's correction, over all pairs of arms
    rival = next((name for name in others if not differ(arms[best], arms[name], confidence)), None)
    means = f"{arms[best].mean:,.5g} against {arms[rival or others[0]].mean:,.5g}"
    if rival:
        return f"The seeds cannot tell {best} from {rival} in final return ({means}){caveat}."
    return f"{best} ends with the highest return ({means} for {others[0]}), at 95% confidence{caveat}."
