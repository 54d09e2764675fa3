"""A run's curves as arrays, and the figures that are read off them."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmpo.storage.metrics import Line

FINAL_SCORE, CURVE_SCORES = "final.json", "curve.json"
_POINTS = 50


class Curve(NamedTuple):
    """A metric over one run. Each field is [points]."""

    env_steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    def along(self, axis: str) -> np.ndarray:
        return self.seconds if axis == "seconds" else self.env_steps

    def area_weights(self, axis: str, end: float) -> np.ndarray:
        """Each point's weight in the curve's mean height from 0 to `end`, by the trapezoid rule."""
        places = self.along(axis)
        edges = np.append(places[places < end], end)
        heights = np.array([np.interp(edges, places, one_hot) for one_hot in np.eye(len(places))])
        return (heights[:, 1:] + heights[:, :-1]) / 2 @ np.diff(edges) / end

    def first_reaching(self, threshold: float, axis: str) -> float | None:
        """Where the lines between the points first reach the threshold, or None if they never do."""
        if not len(reached := np.flatnonzero(self.values >= threshold)):
            return None
        crossing = slice(max(reached[0] - 1, 0), reached[0] + 1)
        return float(np.interp(threshold, self.values[crossing], self.along(axis)[crossing]))


def metric_curve(lines: Sequence[Line], metric: str) -> Curve:
    """The metric's mean in each of up to 50 stretches of rounds, at the stretch's end."""
    is_by_episode = metric in ("episode/return", "episode/length") or metric.startswith("reward/")
    when = "eval/" * metric.startswith("eval/")  # earlier releases logged a score in a later round than its own
    points = [
        (line[f"{when}env_steps"], line[f"{when}seconds"], line[metric], line["episode/count"] if is_by_episode else 1)
        for line in lines
        if math.isfinite(line.get(metric, math.nan))
    ]
    stretches: list[np.ndarray] = np.array_split(np.array(points), min(_POINTS, len(points))) if points else []
    return _as_curve([(*each[-1, :2], np.average(each[:, 2], weights=each[:, 3])) for each in stretches])


def kept_scores(run: Path) -> list[Line]:
    """The scores of the weights that a comparison's run kept along its way. Other runs have none."""
    return json.loads((run / CURVE_SCORES).read_bytes()) if (run / CURVE_SCORES).exists() else []


def evaluation_curve(run: Path, lines: Sequence[Line]) -> Curve:
    """A comparison's scores of the run, or else the evaluations that it logged. A final score is the last point."""
    points = [(each["env_steps"], each["seconds"], each["return_mean"]) for each in kept_scores(run)]
    points = points or list(zip(*metric_curve(lines, "eval/return"), strict=True))
    if lines and (run / FINAL_SCORE).exists():
        steps, seconds = lines[-1]["env_steps"], lines[-1]["seconds"]
        final = json.loads((run / FINAL_SCORE).read_bytes())["return_mean"]
        points = [*(point for point in points if point[0] < steps), (steps, seconds, final)]
    return _as_curve(points)


def over_seeds(curves: Sequence[Curve], axis: str) -> tuple[np.ndarray, np.ma.MaskedArray]:
    """Places on the axis, [P], and each curve's value at them, [curves, P], masked outside its range."""
    curves = [curve for curve in curves if len(curve.values)]
    places = np.unique([place for curve in curves for place in curve.along(axis)])
    values = [np.interp(places, curve.along(axis), curve.values, left=np.nan, right=np.nan) for curve in curves]
    return places, np.ma.masked_invalid(values or [[]])


def _as_curve(points: Sequence[tuple[float, ...]]) -> Curve:
    return Curve(*np.array(points, float).reshape(-1, 3).T)
