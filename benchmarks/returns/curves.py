"""Save the learning curves of `ant` runs, live ones too, and draw them beside the first public V-MPO's."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import vmpo
from benchmarks import results

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "ant-paper.png"
# Millions of steps and return: three seeds on Ant-v3, read off the author's plot for astooke/rlpyt, pull request 194.
REFERENCE = [(10, 979), (49, 1304), (97, 3195), (389, 5590)]
STEPS_PER_POINT = 5_000_000
_FOLLOWED = ("episode/length", "policy/std", "kl/mean", "kl/std", "multiplier/eta", "popart/mean", "popart/scale")


def points(run: Path) -> list[dict[str, Any]]:
    """A row for each `STEPS_PER_POINT`: means over the rounds before it, and the evaluation that follows, if any."""
    lines, seed, rows = vmpo.read_metrics(run), vmpo.load_policy(run).config.run.seed, []
    scores = [(line["eval/env_steps"], line["eval/return"]) for line in lines if "eval/return" in line]
    for end in range(STEPS_PER_POINT, lines[-1]["env_steps"] + 1, STEPS_PER_POINT):
        rounds = [line for line in lines if end - STEPS_PER_POINT < line["env_steps"] <= end]
        row = {"seed": seed, "env steps": end}
        for name in ("episode/return", *_FOLLOWED):
            if values := [line[name] for line in rounds if name in line]:  # the first rounds log no episode
                row[name] = float(f"{np.mean(values):.4g}")
        if following := [score for steps, score in scores if end <= steps < end + STEPS_PER_POINT]:
            row["eval/return"] = round(following[0])
        rows.append(row)
    return rows


def draw(rows: list[dict[str, Any]]) -> None:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    panel = figure.subplots()
    for index, seed in enumerate(sorted({row["seed"] for row in rows})):
        for key, style, kind in (
            ("eval/return", "o-", "evaluation"),
            ("episode/return", ":", "training, with its noise"),
        ):
            own = [(row["env steps"] / 1e6, row[key]) for row in rows if row["seed"] == seed and key in row]
            panel.plot(*np.transpose(own), style, color=f"C{index}", markersize=4, label=f"seed {seed}: {kind}")
    panel.plot(*np.transpose(REFERENCE), "ks", fillstyle="none", label="the first public V-MPO, on Ant-v3")
    panel.set(xlabel="millions of env steps", ylabel="return", title="The paper's V-MPO (the ant preset) on Ant-v5")
    panel.set_xlim(left=0)
    panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the result files, which are NAME_SEED")
    parser.add_argument("runs", type=Path, nargs="*", help="with none, only draw what is saved")
    options = parser.parse_args()
    for rows in filter(None, map(points, options.runs)):  # a file for each run, so that each keeps its own commit
        results.save(f"{options.name}_{rows[0]['seed']}", rows)
    saved = results.from_all_machines(options.name) | results.from_all_machines(f"{options.name}_[0-9]*")
    draw([row for result in saved.values() for row in result["rows"]])
