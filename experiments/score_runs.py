"""Score finished runs with `vmpo eval` over 30 episodes, and save that with their evaluation curves."""

import argparse
from pathlib import Path
from typing import Any

import processes
import results
from vmpo.storage.folder import read_config
from vmpo.storage.metrics import read_lines


def describe(run: Path) -> dict[str, Any]:
    config, lines, score = read_config(run), read_lines(run / "metrics.jsonl"), processes.score(run)
    scored = [line for line in lines if "eval/return" in line]
    return {
        "env": config.env.id,
        "backend": config.cluster.backend,
        "seed": config.run.seed,
        "env steps": lines[-1]["env_steps"],
        "return": round(score["return_mean"]),
        "std": round(score["return_std"]),
        results.CURVE: [[round(line[f"eval/{key}"]) for key in ("seconds", "env_steps", "return")] for line in scored],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the result file")
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    results.save(options.name, [describe(run) for run in options.runs])
