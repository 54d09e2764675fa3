"""Time `vmpo train` on a humanoid's preset as a user runs it, and score it on the suite's own env too."""

import argparse
from pathlib import Path

import gymnasium
import numpy as np

import vmpo
from benchmarks import results
from benchmarks.returns.ant import EPISODES, SEEDS, train


def on_the_suites_env(run: Path) -> dict[str, int]:
    """`vmpo eval` steps vmpo's Task on MuJoCo. Here no code of vmpo's is in the env."""
    policy, returns = vmpo.load_policy(run), np.zeros(EPISODES)
    env = gymnasium.make(policy.config.env.id)
    for episode in range(EPISODES):
        observation, ends = env.reset(seed=episode)[0], [False]
        while not any(ends):
            observation, reward, *ends, _ = env.step(policy.act(observation)[0])
            returns[episode] += reward
    return {"return on the suite's env": round(returns.mean()), "std on the suite's env": round(returns.std())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=["humanoid", "humanoid-run"])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="the folder for the runs")
    options = parser.parse_args()
    runs = {seed: options.out / f"{options.preset}-{seed}" for seed in options.seeds}
    rows = [train(options.preset, run, seed) | on_the_suites_env(run) for seed, run in runs.items()]
    results.save(options.preset.replace("-", "_"), rows)
