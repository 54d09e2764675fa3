"""Learning curves, drawn from runs' metrics alone."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from vmpo.errors import InputError
from vmpo.storage.files import write_atomically
from vmpo.storage.metrics import read_lines

Lines = list[dict[str, Any]]
_POINTS = 50


def training_curve(lines: Lines, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean return of the episodes in each of up to 50 stretches of rounds, at the stretch's end."""
    scored = [(line[axis], line["episode/return"], line["episode/count"]) for line in lines if "episode/return" in line]
    stretches: list[np.ndarray] = np.array_split(np.array(scored), min(_POINTS, len(scored))) if scored else []
    returns = [np.average(stretch[:, 1], weights=stretch[:, 2]) for stretch in stretches]
    return np.array([stretch[-1, 0] for stretch in stretches]), np.array(returns)


def draw_curves(groups: Mapping[str, Sequence[Lines]], path: Path) -> None:
    """Return against steps and against time: a colour for each group, and a line for each of its runs."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, axis, title in zip(panels, ("env_steps", "seconds"), ("env steps", "seconds of training"), strict=True):
        for index, (name, runs) in enumerate(groups.items()):
            for number, lines in enumerate(runs):
                panel.plot(*training_curve(lines, axis), color=f"C{index}", label=None if number else plain(name))
                scored = [(line[f"eval/{axis}"], line["eval/return"]) for line in lines if "eval/return" in line]
                panel.plot(*np.reshape(scored, (-1, 2)).T, "o", color=f"C{index}", markersize=4)
        panel.set_xlabel(title)
        panel.set_xlim(left=0)
        panel.grid(alpha=0.3)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel("return")
    panels[0].legend(title="lines: training, with its noise\ndots: evaluation, without it", alignment="left")
    save_figure(figure, path)


def plot_runs(runs: Sequence[Path], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out must end in .png, .svg or .pdf, unlike {path}")
    for run in runs:
        if not (run / "metrics.jsonl").is_file():
            raise InputError(f"there is no run at {run}: it has no metrics.jsonl")
    names = [run.resolve().name for run in runs]
    if len(set(names)) < len(names):
        names = list(map(str, runs))
    draw_curves({name: [read_lines(run / "metrics.jsonl")] for name, run in zip(names, runs, strict=True)}, path)


def save_figure(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=100)
    write_atomically(path, buffer.getvalue())


def plain(text: str) -> str:
    """matplotlib reads dollars as maths, and hides a label that starts with an underscore."""
    return " " + text.replace("$", r"\$")
