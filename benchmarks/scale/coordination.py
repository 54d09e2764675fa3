"""What a ticket costs the driver, and each further core a wide sampler, with roles that do next to no work."""

import time
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import ray

import vmpo
from benchmarks import results
from benchmarks.stand_ins import replacing_actors
from vmpo.data.records import SampleReport, TrainReport, Unrolls
from vmpo.runtime.on_ray import actors, wide_sampler

SECONDS, ENVS_A_CORE = 20, 8
ANT = {"eval.every_steps": 0, "learner.device": "cpu", "sync.mode": "async", "run.max_seconds": SECONDS}
CASES = [(8, 1), (32, 1), (1, 16)]  # the samplers, and the cores of each


class Replayer(actors.Sampler):
    """Sends real unrolls of Ant through the object store, but the same ones every time."""

    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        unrolls = self.role.sample(0)[1]
        self.role.sample = lambda group: (SampleReport(0.0), unrolls._replace(version=self.role.version))


class WideReplayer(wide_sampler.WideSampler, Replayer):
    """Reports its own CPU time as its work."""

    part = Replayer

    def _sample(self, *arguments: Any) -> tuple[SampleReport, Unrolls]:
        started, (_, unrolls) = time.process_time(), super()._sample(*arguments)
        return SampleReport(time.process_time() - started), unrolls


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


def measure(samplers: int, cores: int) -> dict[str, Any]:
    """For each third of a run, less its first rounds. The driver is this process, with all its threads."""
    readings, sampling = [], 0.0

    def read(line: dict[str, float]) -> None:
        nonlocal sampling
        sampling += line["time/sampler_work"] * samplers
        readings.append((line["seconds"], time.process_time(), sampling, line["env_steps"]))

    own = {"cluster.samplers": samplers, "cluster.sampler_cores": cores, "env.group_size": ENVS_A_CORE}
    own |= {"env.num_envs": samplers * cores * ENVS_A_CORE}
    with (
        replacing_actors(Sampler=Replayer, Learner=Idler),
        patch("vmpo.runtime.on_ray.ray_host.WideSampler", WideReplayer),
        TemporaryDirectory() as folder,
    ):
        config = vmpo.load_config("ant", ANT | own | {"run.dir": folder})
        vmpo.train(config, quiet=True, on_round=read)
    marks = np.array(readings)[np.linspace(1, len(readings) - 2, 4).astype(int)]
    seconds, driving, leading, steps = np.diff(marks, axis=0).T
    tickets = steps / config.batch.unroll_length / (cores * ENVS_A_CORE)  # only those that were trained on
    row = {"samplers": samplers, "cores of each": cores, "tickets/s": (tickets / seconds).astype(int).tolist()}
    row["driver's CPU, ms a ticket"] = (1000 * driving / tickets).round(2).tolist()
    if cores > 1:
        row["sampler's CPU, ms a further core"] = (1000 * leading / tickets / (cores - 1)).round(2).tolist()
    return row


if __name__ == "__main__":
    results.save("coordination", [measure(*case) for case in CASES])
