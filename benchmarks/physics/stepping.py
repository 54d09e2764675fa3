"""Ant-v5 steps/s on one core and memory per env: vmpo's envs beside bare `mj_step`, gymnasium and EnvPool.

EnvPool takes part when this runs under .peers/envpool/bin/python, which `make peers` makes.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium
import numpy as np
import psutil

import vmpo
from benchmarks import bare, results
from vmpo.physics.compiler import Cpu

LANES = ["lanes float32", "lanes float32 for AVX2", "lanes float64"]
TURNS = 8
_held: dict[str, Any] = {}


class Case(NamedTuple):
    contender: str
    env: str
    envs: int
    steps: int  # a turn, and once before the turns


def make_envs(contender: str, env_id: str, count: int) -> Any:
    if contender == "envpool":
        import envpool

        return envpool.make_gymnasium(env_id, num_envs=count, num_threads=1)
    if contender in LANES:
        with patch.object(Cpu, "host", return_value=Cpu("haswell") if "AVX2" in contender else Cpu.host()):
            return vmpo.make_lanes_env(env_id, count, contender.split()[1])
    if contender == "gymnasium":
        return gymnasium.make_vec(env_id, count, "sync")
    return vmpo.make_vector_env(env_id, count)


def prepare(case: Case) -> float:
    """Make the envs in this process, and return the KB that each takes."""
    if case.contender == bare.NAME:
        _held["time"] = bare.Ant(0).time
        return 0.0
    make_envs(case.contender, case.env, 1).reset()  # so that imports and compiling are not charged to the envs
    before = psutil.Process().memory_info().rss
    envs, random = make_envs(*case[:3]), np.random.default_rng(0)
    envs.reset(**{} if case.contender == "envpool" else {"seed": 0})  # EnvPool is seeded when it is made

    def timed(steps: int) -> float:
        spent = 0.0
        for _ in range(steps):
            actions = random.normal(0, 0.25, (case.envs, envs.action_space.shape[-1])).astype(np.float32)
            started = time.perf_counter()
            envs.step(actions)
            spent += time.perf_counter() - started
        return spent

    _held["time"] = timed
    timed(case.steps)
    return (psutil.Process().memory_info().rss - before) / case.envs / 1000


def turn(case: Case) -> float:
    return _held["time"](case.steps)


def measure(cases: list[Case]) -> list[dict[str, Any]]:
    """Each case lives in its own process, and they take turns."""
    pools = {case: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for case in cases}
    memory = [pool.submit(prepare, case).result() for case, pool in pools.items()]
    seconds = np.mean([[pool.submit(turn, case).result() for case, pool in pools.items()] for _ in range(TURNS)], 0)
    for pool in pools.values():
        pool.shutdown()
    return [
        case._asdict() | {"steps/s": round(case.envs * case.steps / took), "KB an env": round(kb, 1)}
        for case, took, kb in zip(cases, seconds, memory, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="instead: from 64 to 64,000 envs, and on every task")
    host = {"cpu": Cpu.host().name, "vector bits": 8 * Cpu.host().vector_bytes}
    if parser.parse_args().scale:
        cases = [Case(LANES[0], "Ant-v5", count, 15) for count in (64, 6400, 64_000)]
        for task in ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"):
            cases += [Case(LANES[0], task, 1024, 30), Case("make_vector_env", task, 128, 30)]
        results.save("stepping_scale", measure(cases), host=host)
        return
    # In lanes, every env passes its time limit, so resets are paid for in full.
    cases = [Case(bare.NAME, "Ant-v5", 1, 6000), *(Case(name, "Ant-v5", 1024, 125) for name in LANES)]
    slower = ["make_vector_env", *["envpool"] * bool(find_spec("envpool")), "gymnasium"]
    rows = measure(cases + [Case(name, "Ant-v5", 1024, 5) for name in slower])
    ratios = [row | {"times bare": round(row["steps/s"] / rows[0]["steps/s"], 2)} for row in rows]
    results.save("stepping", ratios, host=host)


if __name__ == "__main__":
    main()
