"""A plot of who worked when in a run's first rounds, and on which version of the weights."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from vmpo.storage.folder import TIMELINE
from vmpo.storage.metrics import lines_backwards
from vmpo.studies.learning_curves import escaped, save_figure

_ROUNDS = 5
_MOST_SAMPLERS = 8


def draw_timelines(arms: Mapping[str, Path], path: Path) -> None:
    """A panel for each arm, from the last few rounds in the timeline of the run that it is given."""
    figure = Figure(figsize=(11, 0.6 + 2 * len(arms)), layout="constrained")
    panels = figure.subplots(len(arms), 1, squeeze=False, sharex=True)[:, 0]
    for panel, (name, run) in zip(panels, arms.items(), strict=True):
        spans: list[dict] = []
        for span in lines_backwards(run / TIMELINE):
            if not spans or span["end"] <= spans[0]["end"]:  # a resume may have set the clock back
                spans.insert(0, span)
        round_ends = [0.0, *(span["end"] for span in spans if span["who"] == "learner")]
        origin = round_ends[-_ROUNDS - 1 :][0]
        rows = sorted({span["who"] for span in spans}, key=lambda who: (len(who), who))[: 1 + _MOST_SAMPLERS]
        for span in spans:
            if span["end"] > origin and span["who"] in rows:
                row, left, right = rows.index(span["who"]), max(span["start"] - origin, 0), span["end"] - origin
                panel.barh(row, right - left, left=left, color=f"C{span['version'] % 10}", edgecolor="white")
                panel.text((left + right) / 2, row, span["version"], ha="center", va="center", color="white")
        panel.set_yticks(range(len(rows)), rows)
        panel.invert_yaxis()
        panel.set_title(escaped(name), loc="left")
    panels[-1].set_xlabel("seconds (a bar is work, and its number the version of the weights)")
    save_figure(figure, path)
