"""Learning curves, drawn from runs' metrics alone."""

import io
import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from vmpo.errors import InputError
from vmpo.redaction import hidden
from vmpo.storage.folder import METRICS, read_config
from vmpo.storage.history import env_digests
from vmpo.storage.metrics import read_rounds
from vmpo.system.files import write_atomically

Lines = list[dict[str, Any]]
_POINTS, _LABEL_WIDTH = 50, 120
_NO_EFFECT_ON_LEARNING: Any = {
    "run": {"seed", "dir", "mirror", "checkpoint_seconds", "keep_checkpoints", "snapshot_steps"},
    "cluster": {"address"},
    "eval": True,
}


def training_curve(lines: Lines, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean return of the episodes in each of up to 50 stretches of rounds, at the stretch's end."""
    scored = [(line[axis], line["episode/return"], line["episode/count"]) for line in lines if "episode/return" in line]
    stretches: list[np.ndarray] = np.array_split(np.array(scored), min(_POINTS, len(scored))) if scored else []
    returns = [np.average(stretch[:, 1], weights=stretch[:, 2]) for stretch in stretches]
    return np.array([stretch[-1, 0] for stretch in stretches]), np.array(returns)


def over_seeds(runs: Sequence[Lines], axis: str) -> tuple[np.ndarray, np.ma.MaskedArray]:
    """Points on the x axis, [P], and each run's training return at them, [runs, P], masked outside its range."""
    curves = [curve for lines in runs if len((curve := training_curve(lines, axis))[0])]
    places = np.unique([place for at, _ in curves for place in at])
    returns = [np.interp(places, *curve, left=np.nan, right=np.nan) for curve in curves]
    return places, np.ma.masked_invalid(returns or [[]])


def draw_curves(groups: Mapping[str, Sequence[Lines]], path: Path) -> None:
    """Return against steps and against time, in a colour for each group of runs."""
    labels = [escaped(textwrap.fill(name, _LABEL_WIDTH)) for name in groups]
    legend_lines = min(sum(label.count("\n") + 1 for label in labels), 200)
    figure = Figure(figsize=(11, 4.4 + 0.22 * legend_lines), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, axis, title in zip(panels, ("env_steps", "seconds"), ("env steps", "seconds of training"), strict=True):
        for index, (label, runs) in enumerate(zip(labels, groups.values(), strict=True)):
            _draw_group(panel, runs, axis, label, f"C{index}")
        panel.set_xlabel(title)
        panel.set_xlim(0, max(panel.get_xlim()[1], 10 if axis == "env_steps" else 0))
        panel.grid(alpha=0.3)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel("return")
    key = "Line: training, with its noise. Dots: evaluation, without it."
    if any(len(runs) > 1 for runs in groups.values()):
        key += " The line is the mean of the seeds, and the band is their range."
    figure.legend(*panels[0].get_legend_handles_labels(), title=key, alignment="left", loc="outside lower left")
    if not any("episode/return" in line for runs in groups.values() for lines in runs for line in lines):
        figure.suptitle("No return has been logged in training")
    save_figure(figure, path)


def _draw_group(panel: Axes, runs: Sequence[Lines], axis: str, label: str, colour: str) -> None:
    places, returns = over_seeds(runs, axis)
    panel.plot(places, returns.mean(0), color=colour, label=label)
    panel.fill_between(places, returns.min(0), returns.max(0), color=colour, alpha=0.2, linewidth=0)
    scored = [(line[f"eval/{axis}"], line["eval/return"]) for lines in runs for line in lines if "eval/return" in line]
    panel.plot(*np.reshape(scored, (-1, 2)).T, "o", color=colour, markersize=4)


def plot_runs(runs: Sequence[Path], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out must end in .png, .svg or .pdf, unlike {path}")
    for run in runs:
        if not (run / METRICS).is_file():
            raise InputError(f"there is no run at {run}: it has no {METRICS}")
    groups = by_setting(runs)
    draw_curves({name: [read_rounds(run) for run in own] for name, own in groups.items()}, path)


def by_setting(runs: Sequence[Path]) -> dict[str, list[Path]]:
    """Group the runs that differ only in their seeds, and name each group after its folders."""
    groups: dict[str, list[Path]] = {}
    for run in dict.fromkeys(each.resolve() for each in runs):
        groups.setdefault(_setting(run), []).append(run)
    firsts = [own[0] for own in groups.values()]
    above = os.path.commonpath([run.parent for run in firsts])
    names = [run.name for run in firsts]
    if len(set(names)) < len(names):
        names = [str(run.relative_to(above)) for run in firsts]
    return {
        name + f" and {len(own) - 1} more" * (len(own) > 1): own
        for name, own in zip(names, groups.values(), strict=True)
    }


def _setting(run: Path) -> str:
    try:
        setting = hidden(read_config(run).model_dump(exclude=_NO_EFFECT_ON_LEARNING)), sorted(env_digests(run))
        return json.dumps(setting, sort_keys=True, default=str)
    except InputError:  # the metrics are enough to draw it alone
        return str(run)


def save_figure(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=100)
    write_atomically(path, buffer.getvalue())


def escaped(text: str) -> str:
    """Escape a label: matplotlib reads dollars as maths, and hides a label that starts with an underscore."""
    return " " + text.replace("$", r"\$")
