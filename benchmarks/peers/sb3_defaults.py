"""Train Stable-Baselines3's PPO with its own defaults, and print its score as JSON."""

import argparse
import json

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

EPISODES = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    options = parser.parse_args()

    # These three only save time. The update is the same.
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    fused = {"optimizer_kwargs": {"eps": 1e-5, "fused": True}}

    model = PPO("MlpPolicy", gymnasium.make(options.env), policy_kwargs=fused, seed=options.seed).learn(options.steps)
    score = evaluate_policy(model, make_vec_env(options.env, EPISODES // 10, seed=10_000), EPISODES)[0]
    in_training = np.mean([episode["r"] for episode in model.ep_info_buffer])
    print(json.dumps({"env steps": model.num_timesteps, "return": float(score), "episode/return": float(in_training)}))


if __name__ == "__main__":
    main()
