"""Draw a metric against steps and time, with the mean of each group of seeds and its 95% interval."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from vmpo.studies.curves import Curve, over_seeds
from vmpo.studies.statistics import t_quantile
from vmpo.system.files import write_atomically

Groups = Mapping[str, Sequence[Curve]]
_LABEL_WIDTH = 120
_RAGGED = 0.25  # of the axis
_TITLES = {"eval/return": "evaluation return", "episode/return": "training return"}


def draw_curves(
    groups: Groups,
    metric: str,
    path: Path,
    evaluations: Groups | None = None,
    threshold: float | None = None,
    times_compare: bool = True,
) -> None:
    """Each group has a colour. Its `evaluations` are added as dots."""
    labels = [escaped(textwrap.fill(name, _LABEL_WIDTH)) for name in groups]
    legend_lines = min(sum(label.count("\n") + 1 for label in labels), 200)
    figure = Figure(figsize=(11, 4.4 + 0.22 * legend_lines), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    titles = {"env_steps": "env steps", "seconds": "seconds of training" + " (not comparable)" * (not times_compare)}
    dots = {name: [curve for curve in (evaluations or {}).get(name, ()) if len(curve.values)] for name in groups}
    for panel, (axis, title) in zip(panels, titles.items(), strict=True):
        for index, (label, (name, curves)) in enumerate(zip(labels, groups.items(), strict=True)):
            _draw_group(panel, curves, dots[name], axis, label, f"C{index}")
        if threshold is not None:
            panel.axhline(threshold, color="grey", linestyle="--", linewidth=1)
        panel.set_xlabel(title)
        panel.set_xlim(0, max(panel.get_xlim()[1], 10 if axis == "env_steps" else 0))
        panel.grid(alpha=0.3)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel(escaped(_TITLES.get(metric, metric)))
    key = ["Line: mean of the seeds. Band: its 95% interval."] * any(len(own) > 1 for own in groups.values())
    key += ["Dots: evaluations."] * any(dots.values()) + ["Dashes: the threshold."] * (threshold is not None)
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, title=" ".join(key), alignment="left", loc="outside lower left")
    if not any(len(curve.values) for curves in groups.values() for curve in curves):
        figure.suptitle(escaped(f"No {_TITLES.get(metric, metric)} has been logged"))
    save_figure(figure, path)


def mean_and_margin(curves: Sequence[Curve], axis: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places, the mean of the curves that cover each, and half the width of its 95% interval, or NaN for one curve."""
    places, values = over_seeds(curves, axis)
    if not len(places):
        return places, places, places
    counts = values.count(0)
    # Seeds never start or end at quite the same place. A short stretch with only some of them would be a spike.
    full = places[counts == counts.max()]
    slack = _RAGGED * np.ptp(places)
    start = full[0] if full[0] - places[0] < slack else places[0]
    end = full[-1] if places[-1] - full[-1] < slack else places[-1]
    quantiles = {count: t_quantile(count - 1, 0.95) if count > 1 else np.nan for count in set(counts)}
    margins = np.array([quantiles[count] for count in counts]) * values.std(0) / np.sqrt(np.maximum(counts - 1, 1))
    kept = (start <= places) & (places <= end)
    return places[kept], np.asarray(values.mean(0))[kept], np.ma.filled(margins, np.nan)[kept]


def _draw_group(panel: Axes, curves: Sequence[Curve], dots: list[Curve], axis: str, label: str, colour: str) -> None:
    places, mean, margin = mean_and_margin([curve for curve in curves if len(curve.values) > 1], axis)
    panel.plot(places, mean, color=colour, label=label)
    panel.fill_between(places, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0)
    for curve in [*dots, *(curve for curve in curves if len(curve.values) == 1)]:  # one point makes no line
        panel.plot(curve.along(axis), curve.values, "o", color=colour, markersize=4)


def save_figure(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=100)
    write_atomically(path, buffer.getvalue())


def escaped(text: str) -> str:
    """Escape a label: matplotlib reads dollars as maths, and hides a label that starts with an underscore."""
    return " " + text.replace("$", r"\$")
