"""Humanoid-v5 in lanes on one core, with its observations and resets, against `mj_step` alone under the same policy."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium
import mujoco
import numpy as np
import torch

import vmpo
from benchmarks import results

TASK, ENVS, TURNS, TURN_STEPS, BARE_STEPS = "Humanoid-v5", 1024, 20, 50, 1000


class Timed:
    """A function, and the seconds that its calls have taken."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        result = self.function(*arguments, **options)
        self.seconds += time.perf_counter() - started
        return result


def measure(envs: Any, choose: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    env, ours, bare, fallbacks = gymnasium.make(TASK), Timed(envs.step), Timed(mujoco.mj_step), 0
    observations, observation = envs.reset(seed=0)[0], env.reset(seed=0)[0]
    for _ in range(TURNS):
        for _ in range(TURN_STEPS):
            observations, *_, info = ours(choose(observations))
            fallbacks += info["fell_back"].sum()
        with patch.object(mujoco, "mj_step", bare):
            for _ in range(BARE_STEPS):
                observation, _, terminated, truncated, _ = env.step(choose(observation[None]).ravel())
                if terminated or truncated:
                    observation = env.reset()[0]
    steps = ENVS * TURNS * TURN_STEPS
    speed, yardstick = steps / ours.seconds, TURNS * BARE_STEPS / bare.seconds
    speeds = {"steps/s": round(speed), "bare steps/s": round(yardstick), "times bare": round(speed / yardstick, 1)}
    return speeds | {"steps": steps, "fallbacks": int(fallbacks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a trained run of the humanoid preset")
    torch.set_num_threads(1)
    policy, random = vmpo.load_policy(parser.parse_args().run), np.random.default_rng(0)
    started = time.perf_counter()
    (envs := vmpo.make_lanes_env(TASK, ENVS)).reset(seed=0)
    start = {"seconds to check, compile and reset": round(time.perf_counter() - started, 1)}
    players = {
        "random": lambda seen: random.uniform(-0.4, 0.4, (len(seen), 17)).astype(np.float32),
        "trained": lambda seen: policy.act(seen)[0],
    }
    results.save(
        "humanoid_speed", [{"policy": name} | measure(envs, each) for name, each in players.items()], start=start
    )


if __name__ == "__main__":
    main()
