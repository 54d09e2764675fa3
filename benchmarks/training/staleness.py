"""What `sync.max_lag`, `sync.pull_every`, one slow sampler and a slow learner do to lag and speed, in short runs."""

import argparse
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import vmpo
from benchmarks import results
from benchmarks.stand_ins import replacing_actors
from vmpo.roles.learner import Learner
from vmpo.runtime.backends import connection
from vmpo.runtime.on_ray import actors

SAMPLER_SLOWDOWN, LEARNER_SLOWDOWN = 4, 6
SHAPES: dict[str, dict[str, Any]] = {
    "ant-local": {"run.total_steps": 1_200_000},
    # Its envs, unrolls and batches, with a cheaper task and networks so that two cores finish a round in seconds.
    "ant": {
        "env.id": "HalfCheetah-v5",
        "env.kwargs.max_episode_steps": 200,  # so that the budget holds an episode for each env
        "policy.hidden": [64, 64],
        "policy.value_hidden": [64, 64],
        "run.total_steps": 1_500_000,
    },
}
SYNC = (0, 1)
CASES = [  # the preset, who is slow, and pairs of max_lag and pull_every
    ("ant-local", "nobody", [SYNC, (1, 1), (4, 1), (4, 4)]),
    ("ant", "nobody", [SYNC, (1, 1), (4, 1), (4, 32)]),
]
SLOW_CASES = [("ant-local", slow, [SYNC, (1, 1), (4, 1)]) for slow in ("one sampler", "the learner")]


def slowed(work: Callable[..., Any], factor: float) -> Callable[..., Any]:
    def slow_work(*arguments: Any) -> Any:
        started = time.process_time()  # not wall time, which would also multiply async's waits for a core
        result = work(*arguments)
        time.sleep((factor - 1) * (time.process_time() - started))
        return result

    return slow_work


class FirstIsSlow(actors.Sampler):
    def start(self, sizes: list[int], seed: Any, *others: Any) -> None:
        super().start(sizes, seed, *others)
        *_, slot, _life = seed.spawn_key
        if slot == 0:
            self.role.sample = slowed(self.role.sample, SAMPLER_SLOWDOWN)


class SlowLearner(actors.Learner):
    def _prepare(self, threads: int) -> None:
        super()._prepare(threads)
        Learner.train = slowed(Learner.train, LEARNER_SLOWDOWN)


def measure(preset: str, slow: str, max_lag: int, pull_every: int) -> dict[str, Any]:
    stale = {"sync.mode": "async", "sync.max_lag": max_lag, "sync.pull_every": pull_every}
    settings = SHAPES[preset] | (stale if max_lag else {"sync.mode": "sync"})
    stand_ins = {"one sampler": {"Sampler": FirstIsSlow}, "the learner": {"Learner": SlowLearner}}.get(slow, {})
    with TemporaryDirectory() as folder, replacing_actors(**stand_ins):
        config = vmpo.load_config(preset, settings | {"cluster.samplers": 2, "run.dir": folder})
        vmpo.train(config, quiet=True)
        first, *rest = vmpo.read_metrics(folder)  # the first round only fills the pipeline
    last, trained = rest[-1], (1 + len(rest)) * config.batch.round_unrolls
    return {
        "shape": preset,
        "slow": slow,
        "mode": f"async, max_lag {max_lag}, pull_every {pull_every}" if max_lag else "sync",
        "steps/s": round((last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])),
        "mean lag": round(float(np.mean([line["sync/lag_mean"] for line in rest])), 2),
        "highest lag": max(line["sync/lag_max"] for line in rest),
        "dropped": f"{last['sync/dropped'] / (trained + last['sync/dropped']):.0%}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="instead: slow down one sampler, then the learner")
    name, cases = ("staleness_slow", SLOW_CASES) if parser.parse_args().slow else ("staleness", CASES)
    with connection(vmpo.load_config("ant-local")):
        rows = [measure(preset, slow, *pair) for preset, slow, pairs in cases for pair in pairs]
    results.save(name, rows)
