"""The yardstick for speed: `mj_step` alone on Ant-v5, under N(0, 0.25) actions."""

import multiprocessing
import os
import time

import gymnasium
import mujoco
import numpy as np

NAME = "bare mj_step"


class Ant:
    def __init__(self, seed: int) -> None:
        self.env, self.random, self.steps = gymnasium.make("Ant-v5").unwrapped, np.random.default_rng(seed), 0

    def time(self, steps: int) -> float:
        """The seconds that `mj_step` takes for the next steps."""
        env, spent = self.env, 0.0
        for _ in range(steps):
            if self.steps % 1000 == 0 or not env.is_healthy:
                env.reset(seed=int(self.random.integers(2**32)))
            env.data.ctrl[:] = self.random.normal(0, 0.25, env.model.nu)
            started = time.perf_counter()
            mujoco.mj_step(env.model, env.data, env.frame_skip)
            self.steps, spent = self.steps + 1, spent + time.perf_counter() - started
        return spent


def on_one_core(seed: int = 0, steps: int = 40_000) -> float:
    return steps / Ant(seed).time(steps)


def on_all_cores() -> float:
    with multiprocessing.get_context("spawn").Pool() as pool:
        return sum(pool.map(on_one_core, range(os.cpu_count() or 1)))
