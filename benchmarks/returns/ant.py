"""Time `vmpo train` on a preset for Ant as a user runs it, against bare `mj_step`, and score it on MuJoCo."""

import argparse
import time
from pathlib import Path
from typing import Any

import vmpo
from benchmarks import bare, processes, results
from benchmarks.returns.score import describe

EPISODES, SEEDS = 100, (101, 102, 103)
NAMES = {"ant-local": "ant", "ant-long": "ant_long"}  # of the result files


def train(preset: str, run: Path, seed: int) -> dict[str, Any]:
    """The yardstick is timed before and after, since a machine's speed drifts."""
    before, began = bare.on_all_cores(), time.time()
    if processes.start("train", preset, "--run.dir", run, "--run.seed", seed).wait():
        raise SystemExit(f"the run in {run} failed")
    whole, yardstick = time.time() - began, (before + bare.on_all_cores()) / 2
    first, *_, last = vmpo.read_metrics(run)
    return {
        "bare steps/s": round(yardstick),
        "times bare": round(last["env_steps"] / last["seconds"] / yardstick, 1),
        "bare steps in its training": int(round(last["seconds"] * yardstick, -4)),
        "seconds to the first round": round(first["unix_time"] - first["seconds"] - began, 1),
        "seconds to the exit": round(whole),
    } | describe(run, EPISODES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=NAMES)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="the folder for the runs")
    options = parser.parse_args()
    rows = [train(options.preset, options.out / f"{options.preset}-{seed}", seed) for seed in SEEDS]
    results.save(NAMES[options.preset], rows)
