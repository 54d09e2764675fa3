"""Score finished runs, and save that with their curves and the yardstick's speed."""

import argparse
from pathlib import Path
from typing import Any

import vmpo
from benchmarks import bare, results


def describe(run: Path, episodes: int) -> dict[str, Any]:
    config, lines, score = vmpo.load_policy(run).config, vmpo.read_metrics(run), vmpo.evaluate(run, episodes)
    scored = [line for line in lines if "eval/return" in line]
    curve = [[round(line[f"eval/{key}"]) for key in ("seconds", "env_steps", "return")] for line in scored]
    last = [round(lines[-1]["seconds"]), lines[-1]["env_steps"], round(score["return_mean"])]
    return {
        "env": config.env.id,
        "backend": config.cluster.backend,
        "physics": config.env.physics,
        "seed": config.run.seed,
        "seconds": last[0],
        "env steps": last[1],
        "return": last[2],
        "std": round(score["return_std"]),
        "fallbacks": lines[-1]["physics/fallbacks"],
        results.CURVE: [*(point for point in curve if point[1] < last[1]), last],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the result file")
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    yardstick = {"bare steps/s on all cores": round(bare.on_all_cores())}
    results.save(options.name, [describe(run, options.episodes) for run in options.runs], yardstick=yardstick)
