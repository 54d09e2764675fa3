"""Groups a second through the driver, in rounds of `ant`, with samplers and a learner that do next to no work."""

import time
from contextlib import ExitStack
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import ray

import vmpo
from benchmarks import results
from benchmarks.stand_ins import replacing_actors
from vmpo.data.records import SampleReport, TrainReport, Unrolls
from vmpo.runtime.on_ray import actors
from vmpo.training.round_metrics import RoundMetrics

SECONDS = 30
ANT = {"eval.every_steps": 0, "learner.device": "cpu", "run.max_seconds": SECONDS}
# The mode, the samplers, the envs in a group, and whether a ticket may hold several groups.
CASES = [("async", 8, 16, False), ("async", 8, 16, True), ("sync", 8, 16, True), ("async", 32, 16, True)]


class Replayer(actors.Sampler):
    """Sends real unrolls of Ant through the object store, but the same ones every time."""

    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        first = self.role.sample(0)[1]
        repeated = cache(lambda count: Unrolls.joining([first] * count))

        def sample(*groups: int) -> tuple[SampleReport, Unrolls]:
            started = time.perf_counter()
            unrolls = repeated(len(groups))._replace(version=self.role.version)
            return SampleReport(time.perf_counter() - started), unrolls

        self.role.sample = sample


class Idler(actors.Learner):
    """Fetches each round, and publishes the same weights under a new version."""

    @ray.method(num_returns=2)
    def start(self, *arguments: Any) -> Any:
        started, role = super().start(*arguments), self.role

        def train(progress: float) -> TrainReport:
            role.version += 1
            return TrainReport(role.config.batch.round_unrolls * role.config.batch.unroll_length, 0, {"loss/value": 0})

        role.load, role.train = lambda parts: None, train
        return started


def measure(mode: str, samplers: int, group: int, several: bool) -> dict[str, Any]:
    """For each third of a run, less its first rounds. The driver is this process, with all its threads."""
    tickets, readings, add_result = [], [], RoundMetrics.add_result

    def counted(metrics: RoundMetrics, ticket: Any, seconds: float) -> None:
        tickets.append(len(ticket.groups))
        add_result(metrics, ticket, seconds)

    def read(line: dict[str, float]) -> None:
        readings.append((line["seconds"], time.process_time(), line["env_steps"], len(tickets)))

    with ExitStack() as stack:
        stack.enter_context(replacing_actors(Sampler=Replayer, Learner=Idler))
        stack.enter_context(patch.object(RoundMetrics, "add_result", counted))
        if not several:
            stack.enter_context(patch("vmpo.runtime.actor_runtime.groups_to_keep_up", return_value=1))
        own = {"sync.mode": mode, "cluster.samplers": samplers, "env.group_size": group}
        own |= {"env.num_envs": samplers * group, "run.dir": stack.enter_context(TemporaryDirectory())}
        config = vmpo.load_config("ant", ANT | own)
        vmpo.train(config, quiet=True, on_round=read)
    marks = np.array(readings)[np.linspace(2, len(readings) - 2, 4).astype(int)]
    seconds, cpu_seconds, steps, count = np.diff(marks, axis=0).T
    groups = steps / config.batch.unroll_length / group  # only those that were trained on
    return {
        **{"mode": mode, "samplers": samplers, "envs a group": group, "several groups a ticket": several},
        "groups/s": (groups / seconds).astype(int).tolist(),
        "tickets/s": (count / seconds).astype(int).tolist(),
        "driver's CPU, ms a ticket": (1000 * cpu_seconds / count).round(2).tolist(),
    }


if __name__ == "__main__":
    results.save("coordination", [measure(*case) for case in CASES])
