"""A study of many short runs. Each adds a row to the result file, so it can be stopped, and go on on any machine."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import vmpo
from benchmarks import results
from vmpo.policy.trained import Policy
from vmpo.storage.metrics import read_lines
from vmpo.studies.curves import Lines
from vmpo.studies.statistics import Seeds, margin

Measure = Callable[[Policy, Lines], dict[str, float]]
sys.path.append(str(Path(__file__).parents[2] / "tests" / "helpers"))  # the tiny tasks live with the tests


def run(
    name: str, preset: str | None, arms: Mapping[str, dict[str, Any]], seeds: Iterable[int], measure: Measure
) -> None:
    """Train each arm's settings inline, and measure the last policy and the run's metrics."""

    def train(arm: str, seed: int) -> dict[str, float]:
        with TemporaryDirectory() as folder:
            own = {"cluster.backend": "inline", "eval.every_steps": 0, "run.seed": seed, "run.dir": folder}
            policy = vmpo.load_policy(vmpo.train(vmpo.load_config(preset, own | arms[arm]), quiet=True))
            figures = measure(policy, read_lines(Path(folder, "metrics.jsonl")))
        return {"env steps": policy.env_steps} | {key: float(f"{value:.4g}") for key, value in figures.items()}

    collect(name, arms, seeds, train)


def collect(
    name: str, arms: Collection[str], seeds: Iterable[int], row_of: Callable[[str, int], dict[str, float]]
) -> None:
    """Make the rows that no machine's file has yet, seed by seed, then print each arm's figures."""
    for seed, arm in product(seeds, arms):
        if not any((row["arm"], row["seed"]) == (arm, seed) for row in results.everywhere(name)):
            results.add(name, {"arm": arm, "seed": seed} | row_of(arm, seed))
    results.show([_summary(arm, [row for row in results.everywhere(name) if row["arm"] == arm]) for arm in arms])


def late_means(lines: Lines, names: Iterable[str]) -> dict[str, float]:
    """Each metric's mean over the second half of a run, if it was logged there."""
    late = {name: [line[name] for line in lines[len(lines) // 2 :] if name in line] for name in names}
    return {name: float(np.mean(values)) for name, values in late.items() if values}


def _summary(arm: str, rows: list[dict[str, Any]]) -> dict[str, str]:
    cells = {"arm": arm}
    for key in list(rows[0])[3:]:
        values = [row[key] for row in sorted(rows, key=lambda row: row["seed"])]
        by_seed = ", ".join(f"{each:g}" for each in values)
        cells[key] = f"{np.mean(values):.4g} ± {margin(Seeds(values)):.3g} ({by_seed})"
    return cells
