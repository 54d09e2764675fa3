"""Train Stable-Baselines3's PPO on Ant-v5 with `ant-local`'s networks, and print its speed and curve as JSON."""

import argparse
import copy
import json
import math
import time
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize

import vmpo

EPISODES, FINAL_EPISODES = 10, 100


class SameStep(VecEnv):
    """One of vmpo's vector envs as Stable-Baselines3 wants it: an env is reset in the step that ends its episode."""

    def __init__(self, envs: Any) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, self.envs.single_observation_space, self.envs.single_action_space)

    def reset(self) -> np.ndarray:
        return self.envs.reset(seed=self._seeds)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self.envs.step(self.actions)
        done, infos = terminated | truncated, [{}] * self.num_envs
        for row in np.flatnonzero(done):
            infos[row] = {"terminal_observation": observations[row].copy(), "TimeLimit.truncated": not terminated[row]}
        if done.any():
            observations = self.envs.reset(options={"reset_mask": done})[0]
        return observations, rewards, done, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name)] * self.num_envs

    set_attr = env_method = env_is_wrapped = None  # abstract in VecEnv, and PPO calls none of them


def batched(task: Any, count: int, in_lanes: bool, threads: int) -> SameStep:
    """A Task in lanes or on `mujoco.batch`, whose physics has that many threads."""
    envs, physics = vmpo.make_vector_env(task, count), "lanes" if in_lanes else "mujoco"
    model, uses = envs.batch.sim.model, envs.batch.sim.uses
    # Contact forces are worked out after the step. Unless each env keeps its MjData, that costs the step its threads.
    persistent = not in_lanes and "cfrc_ext" in uses.fields
    envs.batch.sim = vmpo.Batch(model, count, threads, physics=physics, persistent=persistent)
    envs.batch.sim.read_as(uses)
    return SameStep(envs)


class Watch(BaseCallback):
    """Ends training on time, and keeps copies of the policy to score once the clock has stopped."""

    def __init__(self, seconds: float, snapshots: int) -> None:
        super().__init__()
        self.seconds, self.due = seconds, np.linspace(0, seconds, snapshots + 1)[1:].tolist()
        self.rounds: list[tuple[float, int]] = []
        self.snapshots: list[tuple[float, int, Any, Any]] = []

    def spent(self) -> float:
        return self.rounds[-1][0] / self.seconds if self.rounds else 0.0

    def _on_training_start(self) -> None:
        self.started = time.perf_counter()

    def _on_rollout_start(self) -> None:
        self.rounds.append(now := (time.perf_counter() - self.started, self.model.num_timesteps))
        if self.due and now[0] >= self.due[0]:
            self.due.pop(0)
            self.snapshots.append((*now, *copy.deepcopy((self.model.policy.state_dict(), self.training_env.obs_rms))))

    def _on_step(self) -> bool:
        return self.spent() < 1


def score(model: PPO, weights: Any, statistics: Any, episodes: int) -> float:
    """The mean return of the policy's most likely actions on MuJoCo, with one episode from each env."""
    model.policy.load_state_dict(weights)
    model.env.obs_rms = statistics
    envs = vmpo.make_vector_env("Ant-v5", episodes)
    observations, returns, live = envs.reset(seed=10_000)[0], np.zeros(episodes), np.ones(episodes, bool)
    while live.any():
        actions = model.predict(model.env.normalize_obs(observations), deterministic=True)[0]
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        returns += rewards * live
        live &= ~(terminated | truncated)
    return float(returns.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--snapshots", type=int, default=0, help="how many times to score the policy")
    parser.add_argument("--envs", type=int, default=32)
    parser.add_argument("--subprocesses", action="store_true", help="a process for each env")
    parser.add_argument("--lanes", action="store_true", help="train on vmpo's lanes")
    parser.add_argument("--batch", action="store_true", help="train on mujoco.batch")
    parser.add_argument("--threads", type=int, default=1, help="for torch")
    parser.add_argument("--physics-threads", type=int, default=1, help="with --lanes or --batch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--round", type=int, default=8192, help="steps between updates, in 8 minibatches")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--lr", type=float, default=1e-3, help="it falls linearly to a tenth")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    kind = SubprocVecEnv if options.subprocesses else DummyVecEnv
    if options.lanes or options.batch:
        envs = batched("Ant-v5", options.envs, options.lanes, options.physics_threads)
    else:
        envs = make_vec_env("Ant-v5", options.envs, vec_env_cls=kind)
    watch = Watch(options.seconds, options.snapshots)
    model = PPO(
        "MlpPolicy",
        VecNormalize(envs, epsilon=1e-2),
        learning_rate=lambda _: options.lr * (1 - 0.9 * watch.spent()),
        n_steps=options.round // options.envs,
        batch_size=options.round // 8,
        n_epochs=options.epochs,
        gae_lambda=0.9,
        policy_kwargs={"net_arch": [128, 128], "log_std_init": math.log(0.25)},
        seed=options.seed,
    )
    model.learn(10**12, watch)
    envs.close()
    seconds, steps = np.subtract(watch.rounds[-1], watch.rounds[1])
    curve = [(round(at, 1), count, round(score(model, *kept, EPISODES))) for at, count, *kept in watch.snapshots]
    final = {"return": round(score(model, *watch.snapshots[-1][2:], FINAL_EPISODES))} if curve else {}
    print(json.dumps({"steps/s": steps / seconds, **final, "seconds, steps, return": curve}))


if __name__ == "__main__":
    main()
