"""Run one of the manual's comparisons with `vmpo compare`, and save its verdict, runs and differences."""

import argparse
import csv
import json
from pathlib import Path
from typing import Any

from benchmarks import results, study
from vmpo import cli

_ABLATION = "halfcheetah --env.physics mujoco --cluster.backend inline --run.total_steps 5e5"
_PHYSICS = "ant-local --run.total_steps 3e6 --eval.every_steps 0 --vary env.physics=lanes,mujoco"
_FIRST_RELEASE = "--batch.unroll_length 32 --batch.batch_size 16 --batch.shuffle unrolls "
_FIRST_RELEASE += "--loss.gamma 0.99 --loss.td_lambda 0.95 --loss.eps_eta 0.01"
_STALE = f"{_FIRST_RELEASE} --run.seed 100 --sync.mode async"
COMPARISONS = {
    "sync_async": "ant-local --run.total_steps 3e6 --eval.every_steps 0 --seeds 5 --run.seed 101",
    "physics": f"{_PHYSICS} --run.seed 101 --seeds 6",
    "physics_inline": f"{_PHYSICS} --run.seed 107 --seeds 8 --cluster.backend inline --cluster.samplers 2",
    "categorical_limit": f"--env.id CartPole-v1 --run.total_steps 4e5 {_STALE} --seeds 12 --eval.every_steps 2e4 "
    "--vary loss.eps_categorical=0.003,0.01",
    "gaussian_limit": f"--env.id Pendulum-v1 --run.total_steps 1e6 {_STALE} --seeds 6 --eval.every_steps 5e4 "
    "--vary loss.eps_mean=0.005,0.02",
    "ablation_std": f"{_ABLATION} --vary policy.std=softplus,exp",
    "ablation_shared": f"{_ABLATION} --vary policy.shared=false,true",
    "ablation_input": f"{_ABLATION} --vary policy.input=running,layernorm",
}


def number_or_text(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        return cell


def read_table(path: Path) -> list[results.Row]:
    with path.open() as table:
        return [{column: number_or_text(cell) for column, cell in row.items()} for row in csv.DictReader(table)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further flags go to vmpo compare.")
    parser.add_argument("name", choices=COMPARISONS)
    options, flags = parser.parse_known_args()
    # `vmpo compare` goes on from the runs that its folder has, so other code or settings get another folder.
    out = Path("runs", f"{options.name}-{study.code_digest(*flags)}")
    if status := cli.main(["compare", *COMPARISONS[options.name].split(), *flags, "--out", str(out)]):
        raise SystemExit(status)
    verdict, differences = (out / "report.md").read_text().split("**")[1], read_table(out / "differences.csv")
    results.save(options.name, read_table(out / "results.csv"), verdict=verdict, differences=differences)
    results.show(differences)
