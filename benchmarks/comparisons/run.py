"""Run one of the manual's comparisons with `vmpo compare`, and keep its table here as NAME.csv."""

import argparse
import shutil
from pathlib import Path

from vmpo import cli
from vmpo.config.migrations import FORMER_DEFAULTS

_ABLATION = "halfcheetah --env.physics mujoco --cluster.backend inline --run.total_steps 5e5"
_PHYSICS = "ant-local --run.total_steps 3e6 --eval.every_steps 0 --vary env.physics=lanes,mujoco"
_FIRST_RELEASE = " ".join(f"--{key} {value}" for key, value in FORMER_DEFAULTS.items()) + " --batch.shuffle unrolls"
_STALE = f"{_FIRST_RELEASE} --run.seed 100 --sync.mode async"
COMPARISONS = {
    "sync_async": "ant-local --run.total_steps 4e6 --run.seed 101",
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

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=COMPARISONS, help="its runs and its report go to runs/NAME")
    out = Path("runs", parser.parse_args().name)
    if status := cli.main(["compare", *COMPARISONS[out.name].split(), "--out", str(out)]):
        raise SystemExit(status)
    shutil.copy(out / "results.csv", Path(__file__).with_name(f"{out.name}.csv"))
