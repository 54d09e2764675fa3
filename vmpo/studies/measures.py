"""The five measures on which arms are compared, from each run's curve of evaluations."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vmpo.studies.curves import Curve
from vmpo.studies.statistics import Seeds

_THRESHOLD_SHARE = 0.8
UNITS = {"env_steps": "steps", "seconds": "seconds"}  # of each axis


class Outcome(NamedTuple):
    """A finished run's evaluations. The last one is its final return."""

    curve: Curve
    variances: np.ndarray  # of each point, due to episode sampling

    @property
    def is_whole(self) -> bool:
        """Whether the curve covers the run from its start. Earlier releases kept no weights to score."""
        return bool(self.curve.env_steps[0] == 0)


class Measure(NamedTuple):
    name: str
    claim: str  # what is said of an arm that wins
    arms: Mapping[str, Seeds]
    is_timed: bool = False  # it depends on the clock
    lower_is_better: bool = False
    is_ratio: bool = False  # the seeds hold logarithms, so that a difference is a ratio


class Measures:
    """`area_axis` is "env_steps" or "seconds", whichever the budget was in."""

    def __init__(self, arms: Mapping[str, Sequence[Outcome]], threshold: float | None, area_axis: str) -> None:
        self._arms, self.area_axis = arms, area_axis
        self._whole = {name: [each for each in own if each.is_whole] for name, own in arms.items()}
        self.curves = [each.curve for own in self._whole.values() for each in own]
        self.threshold = _default_threshold(self.curves) if threshold is None else threshold
        self.area_end = min((curve.along(area_axis)[-1] for curve in self.curves), default=0.0)
        self.censored = [curve for curve in self.curves if curve.values.max() < self.threshold]

    def all(self) -> list[Measure]:
        """A time to the threshold is left out if no run has one."""
        by_clock = self.area_axis == "seconds"
        speeds = _seeds(self._arms, lambda each: (math.log(each.curve.env_steps[-1] / each.curve.seconds[-1]), 0))
        return [
            Measure("final return", "ends with the highest return", self.finals(), by_clock),
            Measure("area under the curve", "has the most area under its curve", self.areas(), by_clock),
            *(self._to_threshold(axis) for axis in UNITS if len(self.censored) < len(self.curves)),
            Measure("steps per second", "makes the most steps per second", speeds, is_timed=True, is_ratio=True),
        ]

    def finals(self) -> dict[str, Seeds]:
        return _seeds(self._arms, lambda each: (each.curve.values[-1], each.variances[-1]))

    def area(self, outcome: Outcome) -> tuple[float, float]:
        """The curve's mean height over the span that all runs share, and its variance due to episode sampling."""
        weights = outcome.curve.area_weights(self.area_axis, self.area_end)
        # Measured from the first point, so that rounding in the weights cannot set flat curves apart.
        first = outcome.curve.values[0]
        return float(first + weights @ (outcome.curve.values - first)), float(weights**2 @ outcome.variances)

    def areas(self) -> dict[str, Seeds]:
        return _seeds(self._whole, self.area)

    def time_limit(self, axis: str) -> float:
        """Where the first run that never reached the threshold ended. Up to there, every run's time is known."""
        return min((curve.along(axis)[-1] for curve in self.censored), default=math.inf)

    def _to_threshold(self, axis: str) -> Measure:
        """A restricted mean: to drop the runs that never got there would flatter the arm that fails most."""
        limit, unit = self.time_limit(axis), UNITS[axis]

        def time(outcome: Outcome) -> tuple[float, float]:
            reached = outcome.curve.first_reaching(self.threshold, axis)
            spacing = np.diff(outcome.curve.along(axis)).mean()  # a crossing may lie anywhere between two points
            return limit if reached is None else min(reached, limit), spacing**2 / 12

        name, claim = f"{unit} to the threshold", f"reaches the threshold in the fewest {unit}"
        return Measure(name, claim, _seeds(self._whole, time), axis == "seconds", lower_is_better=True)


def _seeds(arms: Mapping[str, Sequence[Outcome]], figure: Callable[[Outcome], tuple[float, float]]) -> dict[str, Seeds]:
    """`figure` gives a run's value, and the variance that measuring it adds."""
    figures = {name: [figure(each) for each in own] for name, own in arms.items()}
    return {
        name: Seeds([float(value) for value, _ in own], sum(variance for _, variance in own) / max(len(own), 1))
        for name, own in figures.items()
    }


def _default_threshold(curves: Sequence[Curve]) -> float:
    """Most of the way from where the runs start to where the median one peaks."""
    start, peak = np.median([(curve.values[0], curve.values.max()) for curve in curves] or [(0, 0)], axis=0)
    return float(f"{start + _THRESHOLD_SHARE * (peak - start):.3g}")
