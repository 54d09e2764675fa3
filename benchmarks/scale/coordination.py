"""Sampler results a second through the driver, on an env that costs next to nothing."""

import threading
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np

import vmpo
from benchmarks import results
from vmpo.runtime.on_ray import actors
from vmpo.storage.metrics import read_lines

SECONDS, TURNS, RESULTS_A_ROUND = 6, 2, 500  # a result is one step of one env
# Ray hands back a result under 100 KB with its answer, and puts a larger one in the object store.
WIDTHS = {"small": 1, "104 KB": 13_000}
CASES = [("small", 4, False), ("small", 8, True), ("104 KB", 4, True)]


class Free(gymnasium.Env):
    def __init__(self, width: int) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (width,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,))
        self.observation = np.zeros(width, np.float32)

    def reset(self, **_: Any) -> Any:
        return self.observation, {}

    def step(self, action: np.ndarray) -> Any:
        return self.observation, 0.0, False, False, {}


class Replayer(actors.Sampler):
    """A sampler that sends its first result again and again, and so leaves the cores to the driver and to Ray."""

    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        first = cache(self.role.sample)
        self.role.sample = lambda group: (first(group)[0], first(group)[1]._replace(version=self.role.version))


def measure(size: str, samplers: int, replay: bool) -> tuple[int, float]:
    """Results a second, and the ms of CPU that each costs the driver: this process, with all its threads."""
    clocks, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            clocks.append((time.time(), time.process_time()))

    threading.Thread(target=watch, daemon=True).start()
    with TemporaryDirectory() as folder, patch.object(actors, "Sampler", Replayer if replay else actors.Sampler):
        settings = {
            "env.id": "benchmarks.scale.coordination:Free",
            "env.kwargs.width": WIDTHS[size],
            "env.num_envs": samplers,
            "cluster.samplers": samplers,
            "batch.unroll_length": 1,
            "batch.batch_size": RESULTS_A_ROUND,
            "batch.t_target": 1,
            "batch.epochs": 1,
            "policy.hidden": [],
            "policy.shared": True,
            "sync.mode": "async",
            "run.max_seconds": SECONDS,
            "run.dir": folder,
        }
        vmpo.train(vmpo.load_config(None, settings), quiet=True)
        lines = read_lines(Path(folder, "metrics.jsonl"))
    done.set()
    first, last = lines[1], lines[-1]
    count, span = (last["round"] - first["round"]) * RESULTS_A_ROUND, [first["unix_time"], last["unix_time"]]
    cpu_seconds = np.ptp(np.interp(span, *np.transpose(clocks)))
    return round(count / np.ptp(span)), round(1000 * float(cpu_seconds) / count, 2)


if __name__ == "__main__":
    turns = [[measure(*case) for case in CASES] for _ in range(TURNS)]
    rows = []
    for (size, samplers, replay), readings in zip(CASES, zip(*turns, strict=True), strict=True):
        speeds, costs = map(list, zip(*readings, strict=True))
        case = {"result": size, "samplers": samplers, "work": "replayed" if replay else "real"}
        rows.append(case | {"results/s": speeds, "driver's CPU, ms a result": costs})
    results.save("coordination", rows)
