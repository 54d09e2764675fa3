"""Train Stable-Baselines3's PPO on the Go1 Task with the `go1` preset's networks, and print its score as JSON."""

import argparse
import json
import math
import time
from typing import Any

import numpy as np
import torch
from sb3_ppo import Watch, batched
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

import vmpo
from vmpo.robots.go1 import Walk

SENSED = 50  # the leading inputs, which are all that the policy may read


class Flat(Walk):
    def observe(self, sim: vmpo.Batch) -> Any:
        return np.hstack(list(super().observe(sim).values()))


class Asymmetric(ActorCriticPolicy):
    """Its value function reads the privileged inputs too, as the preset's does."""

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()
        layers = self.mlp_extractor.policy_net
        layers[0] = torch.nn.Linear(SENSED, layers[0].out_features)
        layers[0].register_forward_pre_hook(lambda _, given: given[0][:, :SENSED])


class WatchWithCurriculum(Watch):
    def _on_rollout_start(self) -> None:
        super()._on_rollout_start()
        self.training_env.venv.envs.set_progress(min(self.spent(), 1))


def score(model: PPO, episodes: int) -> dict[str, float]:
    """The policy's most likely actions on MuJoCo, with one episode from each env."""
    envs, ends = vmpo.make_vector_env(Flat, episodes), []
    observations, returns, live = envs.reset(seed=10_000)[0], np.zeros(episodes), np.ones(episodes, bool)
    while live.any():
        actions = model.predict(model.env.normalize_obs(observations), deterministic=True)[0]
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        ends += [envs.batch.last_info(index) for index in np.flatnonzero(live & (terminated | truncated))]
        returns += rewards * live
        live &= ~(terminated | truncated)
    return {"return": returns.mean(), **{key: np.mean([end[key] for end in ends]) for key in ends[0]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, required=True, help="of training, without the start-up")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--lanes", action="store_true", help="and not mujoco.batch")
    parser.add_argument("--threads", type=int, default=2, help="for the physics and for torch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--round", type=int, default=4096, help="steps between updates")
    parser.add_argument("--minibatches", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--lr", type=float, default=3e-3, help="it falls linearly to a tenth")
    parser.add_argument("--std", type=float, default=0.25)
    parser.add_argument("--gamma", type=float, default=0.95)
    parser.add_argument("--gae", type=float, default=0.8)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    watch = WatchWithCurriculum(options.seconds, 0)
    model = PPO(
        Asymmetric,
        VecNormalize(batched(Flat, options.envs, options.lanes, options.threads), gamma=options.gamma),
        learning_rate=lambda _: options.lr * (1 - 0.9 * watch.spent()),
        n_steps=options.round // options.envs,
        batch_size=options.round // options.minibatches,
        n_epochs=options.epochs,
        gamma=options.gamma,
        gae_lambda=options.gae,
        policy_kwargs={"net_arch": [128, 128], "activation_fn": torch.nn.ELU, "log_std_init": math.log(options.std)},
        seed=options.seed,
    )
    started = time.perf_counter()
    model.learn(10**12, watch)
    took = {"seconds": round(time.perf_counter() - started), "env steps": model.num_timesteps}
    print(json.dumps(took | {key: round(float(mean), 3) for key, mean in score(model, options.episodes).items()}))


if __name__ == "__main__":
    main()
