"""Ant-v5 steps/s on one core and memory per env: vmpo's batched env, gymnasium's sync vector env and EnvPool.

EnvPool takes part when this runs under .peers/envpool/bin/python, which `make peers` makes.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
import psutil

import results
import vmpo

_held: dict[str, Any] = {}


def maker(contender: str) -> Any:
    if contender == "envpool":
        import envpool

        return lambda env_id, count: envpool.make_gymnasium(env_id, num_envs=count, num_threads=1)
    return vmpo.make_vector_env if contender == "vmpo" else partial(gymnasium.make_vec, vectorization_mode="sync")


def make(contender: str, env_id: str, count: int, settle: int) -> float:
    """Make the envs in this process, and return the KB that each takes."""
    gymnasium.make(env_id).reset()
    make_envs = maker(contender)  # so that imports are not charged to the envs
    before = psutil.Process().memory_info().rss
    envs = make_envs(env_id, count)
    envs.reset(**{} if contender == "envpool" else {"seed": 0})  # EnvPool is seeded when it is made
    _held.update(envs=envs, shape=(count, envs.action_space.shape[-1]), random=np.random.default_rng(0))
    step(settle)
    return (psutil.Process().memory_info().rss - before) / count / 1000


def step(steps: int) -> float:
    envs = _held["envs"]
    actions = _held["random"].normal(0, 0.25, (steps, *_held["shape"])).astype(np.float32)
    started = time.perf_counter()
    for each in actions:
        envs.step(each)
    return time.perf_counter() - started


def measure(cases: list[tuple[str, str, int, int]], settle: int, turns: int) -> list[dict[str, Any]]:
    """Each case is (contender, env, envs, steps a turn). It lives in its own process, and they take turns."""
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in cases]
    memory = [pool.submit(make, *case[:3], settle).result() for pool, case in zip(pools, cases, strict=True)]
    seconds = np.array(
        [[pool.submit(step, case[3]).result() for pool, case in zip(pools, cases, strict=True)] for _ in range(turns)]
    ).sum(0)
    for pool in pools:
        pool.shutdown()
    return [
        {
            "contender": name,
            "env": env,
            "envs": count,
            "steps/s": round(count * steps * turns / took),
            "KB an env": round(kb, 1),
        }
        for (name, env, count, steps), took, kb in zip(cases, seconds, memory, strict=True)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="instead: from 640 to 64,000 envs, and on every task")
    peers = ["gymnasium", "envpool"] if find_spec("envpool") else ["gymnasium"]
    if parser.parse_args().scale:
        # The same few steps of an episode at every size, because a step costs less while the Ant is in the air.
        sizes = [("vmpo", "Ant-v5", count, 1) for count in (640, 6400, 64_000)]
        sizes += [(name, "Ant-v5", 6400, 1) for name in peers]
        tasks = [("vmpo", f"{task}-v5", 6400, 1) for task in ("HalfCheetah", "Hopper", "Walker2d", "Humanoid")]
        results.save("stepping_scale", measure(sizes + tasks, settle=0, turns=3))
    else:
        results.save("stepping", measure([(name, "Ant-v5", 256, 10) for name in ("vmpo", *peers)], 20, 8))
