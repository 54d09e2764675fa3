"""Save the learning curves of long runs, live ones too, from their metrics alone."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import results
from vmpo.storage.folder import read_config
from vmpo.storage.metrics import read_lines

STEPS_A_POINT = 5_000_000
_FOLLOWED = ("episode/length", "policy/std", "kl/mean", "kl/std", "multiplier/eta", "popart/mean", "popart/scale")


def points(run: Path) -> list[dict[str, Any]]:
    """A row for each `STEPS_A_POINT`: means over the rounds before it, and the evaluation that follows, if any."""
    lines, seed, rows = read_lines(run / "metrics.jsonl"), read_config(run).run.seed, []
    scores = [(line["eval/env_steps"], line["eval/return"]) for line in lines if "eval/return" in line]
    for end in range(STEPS_A_POINT, lines[-1]["env_steps"] + 1, STEPS_A_POINT):
        rounds = [line for line in lines if end - STEPS_A_POINT < line["env_steps"] <= end]
        row = {"seed": seed, "env steps": end}
        for name in ("episode/return", *_FOLLOWED):
            row[name] = float(f"{np.mean([line[name] for line in rounds if name in line]):.4g}")
        if following := [score for steps, score in scores if end <= steps < end + STEPS_A_POINT]:
            row["eval/return"] = round(following[0])
        rows.append(row)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the result file")
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    results.save(options.name, [row for run in options.runs for row in points(run)])
