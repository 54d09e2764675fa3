"""The defaults on twelve of gymnasium's tasks, for vmpo or for Stable-Baselines3's PPO."""

import argparse

import numpy as np

from benchmarks.peers import venvs
from benchmarks.returns import study
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

STEPS, SEEDS, EPISODES = 1_000_000, (101, 102, 103), 100
TUNED_ON = (
    "LunarLander-v3",
    "LunarLanderContinuous-v3",
    "BipedalWalker-v3",
    "Reacher-v5",
    "Pendulum-v1",
    "Acrobot-v1",
    "Taxi-v4",
    "InvertedDoublePendulum-v5",
    "CartPole-v1",
)
HELD_OUT = ("Swimmer-v5", "Pusher-v5", "FrozenLake8x8-v1")


def measure(policy: Policy, lines: Lines) -> dict[str, float]:
    late = [line["episode/return"] for line in lines[-len(lines) // 20 :] if "episode/return" in line]
    return {"return": evaluate(policy, EPISODES).summary()["return_mean"], "training return": float(np.mean(late))}


def of_the_peer(env: str, seed: int) -> dict[str, float]:
    row = venvs.run("sb3 defaults", f"{env} --steps {STEPS} --seed {seed}")
    return {key: value if key == "env steps" else float(f"{value:.4g}") for key, value in row.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=("vmpo", "sb3"))
    parser.add_argument("--envs", nargs="+", default=TUNED_ON + HELD_OUT)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    if options.trainer == "sb3":
        study.collect("defaults_sb3", options.envs, options.seeds, of_the_peer)
    else:
        arms = {env: {"env.id": env, "run.total_steps": STEPS} for env in options.envs}
        study.run("defaults", None, arms, options.seeds, measure)
