"""Train RLlib's PPO or APPO on Ant-v5 with `ant-local`'s networks and passes, and print its speed as JSON."""

import argparse
import json
import time

import numpy as np
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from vmpo.config import Config
from vmpo.runtime.on_ray.connection import connected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["ppo", "appo"])
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--runners", type=int, default=2)
    parser.add_argument("--envs", type=int, default=32, help="for each runner")
    options = parser.parse_args()

    torch.set_num_threads(1)
    if options.algorithm == "ppo":
        config = PPOConfig().training(train_batch_size_per_learner=8192, minibatch_size=1024, num_epochs=1)
    else:  # APPO's passes are the times that its buffer hands out a batch
        config = APPOConfig().training(train_batch_size_per_learner=1024, circular_buffer_iterations_per_batch=1)
        config.learners(num_learners=0).env_runners(rollout_fragment_length=1024 // options.envs).reporting(
            min_time_s_per_iteration=2
        )
    config.environment("Ant-v5").env_runners(num_env_runners=options.runners, num_envs_per_env_runner=options.envs)
    config.rl_module(
        model_config=DefaultModelConfig(fcnet_hiddens=[128, 128], free_log_std=True, vf_share_layers=False)
    )

    with connected(Config()):  # vmpo's private Ray, which stays on loopback
        algorithm, rounds = config.build_algo(), []
        while not rounds or rounds[-1][0] - rounds[0][0] < options.seconds:
            steps = algorithm.train().get("num_env_steps_sampled_lifetime", 0)
            if steps:  # APPO's first iterations end before any sample is in
                rounds.append((time.perf_counter(), steps))
        algorithm.stop()
    seconds, steps = np.subtract(rounds[-1], rounds[0])
    print(json.dumps({"steps/s": steps / seconds}))


if __name__ == "__main__":
    main()
