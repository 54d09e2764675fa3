"""Learning curves, drawn from runs' metrics alone."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from vmpo.errors import InputError
from vmpo.storage.files import write_atomically
from vmpo.storage.folder import CONFIG, read_config
from vmpo.storage.metrics import read_lines

Lines = list[dict[str, Any]]
_POINTS = 50
_NO_BEARING: Any = {  # on what a run learns
    "run": {"seed", "dir", "mirror", "checkpoint_seconds", "keep_checkpoints"},
    "cluster": {"address"},
    "eval": True,
}


def training_curve(lines: Lines, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean return of the episodes in each of up to 50 stretches of rounds, at the stretch's end."""
    scored = [(line[axis], line["episode/return"], line["episode/count"]) for line in lines if "episode/return" in line]
    stretches: list[np.ndarray] = np.array_split(np.array(scored), min(_POINTS, len(scored))) if scored else []
    returns = [np.average(stretch[:, 1], weights=stretch[:, 2]) for stretch in stretches]
    return np.array([stretch[-1, 0] for stretch in stretches]), np.array(returns)


def over_seeds(runs: Sequence[Lines], axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Places on the axis, [P], and each run's training return there, [runs, P]: only where all of them have one."""
    curves = [curve for lines in runs if len((curve := training_curve(lines, axis))[0])]
    if not curves:
        return np.empty(0), np.empty((1, 0))
    places = np.unique(np.concatenate([at for at, _ in curves]))
    places = places[(places >= max(at[0] for at, _ in curves)) & (places <= min(at[-1] for at, _ in curves))]
    return places, np.array([np.interp(places, *curve) for curve in curves])


def draw_curves(groups: Mapping[str, Sequence[Lines]], path: Path) -> None:
    """Return against steps and against time, in a colour for each group of runs."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, axis, title in zip(panels, ("env_steps", "seconds"), ("env steps", "seconds of training"), strict=True):
        for index, (name, runs) in enumerate(groups.items()):
            _draw_group(panel, runs, axis, plain(name), f"C{index}")
        panel.set_xlabel(title)
        panel.set_xlim(left=0)
        panel.grid(alpha=0.3)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel("return")
    key = "line: training, with its noise\ndots: evaluation, without it"
    if any(len(runs) > 1 for runs in groups.values()):
        key = key.replace("training", "mean in training", 1) + "\nband: lowest to highest seed"
    panels[0].legend(title=key, alignment="left")
    if not any("episode/return" in line for runs in groups.values() for lines in runs for line in lines):
        figure.suptitle("No episode has finished in training")
    save_figure(figure, path)


def _draw_group(panel: Axes, runs: Sequence[Lines], axis: str, label: str, colour: str) -> None:
    places, returns = over_seeds(runs, axis)
    panel.plot(places, returns.mean(0), color=colour, label=label)
    panel.fill_between(places, returns.min(0), returns.max(0), color=colour, alpha=0.2, linewidth=0)
    for lines in runs:  # the faint line is all there is of a run beyond where the shortest ends
        panel.plot(*training_curve(lines, axis), color=colour, alpha=0.3, linewidth=0.7)
        scored = [(line[f"eval/{axis}"], line["eval/return"]) for line in lines if "eval/return" in line]
        panel.plot(*np.reshape(scored, (-1, 2)).T, "o", color=colour, markersize=4)


def plot_runs(runs: Sequence[Path], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out must end in .png, .svg or .pdf, unlike {path}")
    for run in runs:
        if not (run / "metrics.jsonl").is_file():
            raise InputError(f"there is no run at {run}: it has no metrics.jsonl")
    groups = by_setting(runs)
    draw_curves({name: [read_lines(run / "metrics.jsonl") for run in own] for name, own in groups.items()}, path)


def by_setting(runs: Sequence[Path]) -> dict[str, list[Path]]:
    """Runs that differ only in their seeds go together, under a name from their folders."""
    groups: dict[str, list[Path]] = {}
    for run in dict.fromkeys(each.resolve() for each in runs):
        known = (run / CONFIG).is_file()
        groups.setdefault(repr(read_config(run).model_dump(exclude=_NO_BEARING) if known else run), []).append(run)
    firsts = [own[0] for own in groups.values()]
    above = os.path.commonpath([run.parent for run in firsts])
    names = [run.name for run in firsts]
    if len(set(names)) < len(names):
        names = [str(run.relative_to(above)) for run in firsts]
    return {
        name + f" and {len(own) - 1} more" * (len(own) > 1): own
        for name, own in zip(names, groups.values(), strict=True)
    }


def save_figure(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=100)
    write_atomically(path, buffer.getvalue())


def plain(text: str) -> str:
    """matplotlib reads dollars as maths, and hides a label that starts with an underscore."""
    return " " + text.replace("$", r"\$")
