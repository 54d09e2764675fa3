"""Time the update of `ant` on one replica and on two, as Ray actors that take turns at made-up rounds."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import ray

from benchmarks import results
from benchmarks.learner.update import ANT, made_up_round
from vmpo.config import Config
from vmpo.config.loading import load_config, override
from vmpo.data.records import Piece
from vmpo.runtime.backends import open_runtime
from vmpo.runtime.interface import Runtime

TURNS = 20
ROUNDS = [(64, 8), (256, 2)]  # batch_size, of which the first is the preset's, and t_target
CASES = [(1, 1), (2, 1), (1, 2)]  # replicas, and the threads of each


def answer(runtime: Runtime) -> Any:
    while not (happened := runtime.wait()):
        pass
    return happened[0]


def update_ms(runtime: Runtime, config: Config, version: int) -> float:
    """With its share of the round's other work."""
    handle = ray.put(made_up_round(config)._replace(version=version))
    runtime.load([Piece(version, handle, 0, config.batch.round_unrolls, version)])
    answer(runtime)
    runtime.train(0.0)
    return 1000 * answer(runtime).report.seconds / config.batch.t_target


def quartiles(values: np.ndarray, digits: int) -> list[float]:
    return np.percentile(values, [25, 50, 75]).round(digits).tolist()


def measure(batch_size: int, t_target: int) -> list[dict[str, Any]]:
    config = load_config("ant", {"batch.batch_size": batch_size, "batch.t_target": t_target, "learner.device": "cpu"})
    runtimes = []
    with ExitStack() as stack:
        for replicas, threads in CASES:
            own = override(config, {"learner.replicas": replicas, "learner.threads": threads})
            runtimes.append(stack.enter_context(open_runtime(own, ANT)))
            runtimes[-1].start_learner(None, 0)
            answer(runtimes[-1])
        turns = [[update_ms(runtime, config, version) for runtime in runtimes] for version in range(1 + TURNS)]
    times = np.transpose(turns[1:])
    return [
        {"batch": batch_size, "replicas": replicas, "threads": threads}
        | {"ms": quartiles(own, 0), "speed": quartiles(times[0] / own, 2)}
        for (replicas, threads), own in zip(CASES, times, strict=True)
    ]


if __name__ == "__main__":
    results.save("replicas", [row for shape in ROUNDS for row in measure(*shape)])
