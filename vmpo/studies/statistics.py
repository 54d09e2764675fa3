"""What a few seeds can and cannot tell."""

import math
from collections.abc import Mapping, Sequence

import numpy as np


def t_quantile(degrees: float, share: float) -> float:
    """The t within which Student's distribution has `share` of its mass."""
    # With t = sqrt(degrees) tan(angle), the density over the angle is a power of its cosine.
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(share * mass[-1], mass, edges[1:]))


def margin(values: Sequence[float]) -> float:
    """Half the width of the mean's 95% interval. It needs two values."""
    return t_quantile(len(values) - 1, 0.95) * float(np.std(values, ddof=1)) / math.sqrt(len(values))


def differ(left: Sequence[float], right: Sequence[float], confidence: float) -> bool:
    """Welch's test."""
    gap, sizes = abs(float(np.mean(left) - np.mean(right))), np.array([len(left), len(right)])
    variances = np.array([np.var(left, ddof=1), np.var(right, ddof=1)]) / sizes
    if not variances.any():
        return gap > 0
    degrees = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return gap > t_quantile(degrees, confidence) * math.sqrt(variances.sum())


def verdict(returns: Mapping[str, Sequence[float]], failures: int) -> str:
    """One sentence on the arms' final returns."""
    caveat = f"; {failures} of the runs failed and gave no return" if failures else ""
    if len(returns) < 2 or min(map(len, returns.values())) < 2:
        return f"The seeds cannot tell the arms apart, because that takes two finished seeds in each arm{caveat}."
    best, *others = sorted(returns, key=lambda name: -float(np.mean(returns[name])))
    confidence = 1 - 0.05 / math.comb(len(returns), 2)  # any pair might have been the one to stand out
    rival = next((name for name in others if not differ(returns[best], returns[name], confidence)), None)
    means = f"{np.mean(returns[best]):,.5g} against {np.mean(returns[rival or others[0]]):,.5g}"
    if rival:
        return f"The seeds cannot tell {best} from {rival} in final return ({means}){caveat}."
    return f"{best} ends with the highest return ({means} for {others[0]}), at 95% confidence{caveat}."
