"""Steps/s of `ant-local` in both modes, as a share of bare `mj_step` on all cores. They take turns."""

import multiprocessing
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import mujoco
import numpy as np

import results
import vmpo
from vmpo.storage.metrics import read_lines

SECONDS, TURNS = 20, 2


def bare_speed(seed: int) -> float:
    """Ant-v5 under N(0, 0.25) actions, timing `mj_step` alone."""
    env, random = gymnasium.make("Ant-v5").unwrapped, np.random.default_rng(seed)
    steps, spent = 0, 0.0
    while spent < SECONDS / 2:
        if steps % 1000 == 0 or not env.is_healthy:
            env.reset(seed=seed + steps)
        env.data.ctrl[:] = random.normal(0, 0.25, env.model.nu)
        started = time.perf_counter()
        mujoco.mj_step(env.model, env.data, env.frame_skip)
        steps, spent = steps + 1, spent + time.perf_counter() - started
    return steps / spent


def speed(contender: str) -> float:
    if contender == "bare mj_step":
        with multiprocessing.get_context("spawn").Pool() as pool:
            return sum(pool.map(bare_speed, range(os.cpu_count() or 1)))
    with TemporaryDirectory() as folder:
        settings = {"sync.mode": contender, "run.max_seconds": SECONDS, "run.dir": folder}
        vmpo.train(vmpo.load_config("ant-local", settings), quiet=True)
        lines = read_lines(Path(folder, "metrics.jsonl"))
    first, last = lines[1], lines[-1]  # after the pipeline has filled
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


if __name__ == "__main__":
    contenders = ["bare mj_step", "async", "sync"]
    speeds = np.array([[speed(each) for each in contenders] for _ in range(TURNS)]).T
    rows = [
        {
            "contender": name,
            "steps/s, by turn": own.round().astype(int).tolist(),
            "share": f"{own.sum() / speeds[0].sum():.0%}",
        }
        for name, own in zip(contenders, speeds, strict=True)
    ]
    results.save("training_speed", rows)
