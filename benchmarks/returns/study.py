"""A study of many short runs. Each adds a row to the result file, so it can be stopped, and go on on any machine."""

import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import vmpo
from benchmarks import results
from vmpo.policy.trained import Policy
from vmpo.storage.metrics import read_lines
from vmpo.studies.curves import Lines
from vmpo.studies.statistics import margin

Measure = Callable[[Policy, Lines], dict[str, float]]
sys.path.append(str(Path(__file__).parents[2] / "tests"))  # the tiny tasks live with the tests


def run(
    name: str, preset: str | None, arms: Mapping[str, dict[str, Any]], seeds: Iterable[int], measure: Measure
) -> None:
    """Train inline whatever no machine's file has yet, seed by seed, then print each arm's figures."""
    for seed in seeds:
        for arm, settings in arms.items():
            if any((row["arm"], row["seed"]) == (arm, seed) for row in results.everywhere(name)):
                continue
            with TemporaryDirectory() as folder:
                own = {"cluster.backend": "inline", "eval.every_steps": 0, "run.seed": seed, "run.dir": folder}
                policy = vmpo.load_policy(vmpo.train(vmpo.load_config(preset, own | settings), quiet=True))
                figures = measure(policy, read_lines(Path(folder, "metrics.jsonl")))
            row = {"arm": arm, "seed": seed, "env steps": policy.env_steps}
            results.add(name, row | {key: float(f"{value:.4g}") for key, value in figures.items()})
    results.show([_summary(arm, [row for row in results.everywhere(name) if row["arm"] == arm]) for arm in arms])


def _summary(arm: str, rows: list[dict[str, Any]]) -> dict[str, str]:
    cells = {"arm": arm}
    for key in list(rows[0])[3:]:
        values = [row[key] for row in sorted(rows, key=lambda row: row["seed"])]
        cells[key] = f"{np.mean(values):.4g} ± {margin(values):.3g} ({', '.join(f'{each:g}' for each in values)})"
    return cells
