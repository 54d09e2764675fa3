"""Project the steps/s of `ant` on 16 to 1,024 cores and one GPU, and its price, from costs measured on this machine.

Each case is sized as a run would size itself, and then simulated. It reads the results of coordination.py. The GPU, the
network and the prices are assumptions, given as flags.
"""

import argparse
import math
from timeit import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks import results
from benchmarks.scale.simulation import Simulation, Times
from vmpo.config import Config
from vmpo.config.loading import load_config
from vmpo.data.records import Unrolls
from vmpo.data.spaces import Spaces
from vmpo.envs.probe import probe
from vmpo.learning.batches import assemble
from vmpo.networks.agent import make_agent
from vmpo.roles.sampler import Sampler
from vmpo.runtime.sizing import Machine, fit
from vmpo.system.memory import keep_freed_memory

WORKER_CORES, GROUPS = 32, (1, 4, 8, 16, 32, 64, 128, 256, 512)
MODES = {"sync": {"sync.mode": "sync"}, "async": {"sync.mode": "async"}}
# The milliseconds that are added to each env's step, the cores, and the settings.
CASES = [(0, cores, MODES[mode]) for mode in MODES for cores in (16, 32, 64, 256, 1024)]
CASES += [(0, 32, MODES[mode] | {"cluster.samplers": 32}) for mode in MODES]  # the cloud page's commands
CASES += [(1, cores, MODES["async"]) for cores in (64, 256, 1024)]
EVEN = {"env.num_envs": 8192}  # the same number for each of 1,024 cores
CASES += [(1, 1024, MODES["async"] | {"sync.max_lag": 2} | more) for more in ({}, EVEN)]
CASES.append((1, 1024, MODES["sync"]))


def step_seconds(config: Config, spaces: Spaces) -> np.ndarray:
    """One step of a group of each size, on one core. They take turns, since the machine's speed drifts."""
    samplers = [Sampler(config, spaces, [size], np.random.SeedSequence(0)) for size in GROUPS]
    turns = [[repeat(lambda each=each: each.sample(0), number=1, repeat=1)[0] for each in samplers] for _ in range(15)]
    return np.median(turns, 0) / config.batch.unroll_length


def joining_seconds(config: Config, unrolls: Unrolls) -> float:
    """For the learner's host to copy such results into one round."""
    count = config.batch.round_unrolls // unrolls.valid.shape[1]
    parts = [(unrolls._replace(vector=unrolls.vector.copy()), slice(None)) for _ in range(count)]
    return float(np.median(repeat(lambda: assemble(parts, torch.device("cpu")), number=1, repeat=9)))


def measure(config: Config, spaces: Spaces, assumed: argparse.Namespace) -> Times:
    rows, steps = results.load("coordination"), step_seconds(config, spaces)
    ticket = np.mean([row["driver's CPU, ms a ticket"] for row in rows if row["cores of each"] == 1])
    further = np.mean([row["sampler's CPU, ms a further core"] for row in rows if row["cores of each"] > 1])
    unrolls = Sampler(config, spaces, [100], np.random.SeedSequence(0)).sample(0)[1]
    a_round = sum(each.nbytes for each in unrolls if isinstance(each, np.ndarray)) * config.batch.round_unrolls / 100
    weights, a_byte = sum(each.nbytes for each in make_agent(spaces, config).arrays().values()), 8e-9 / assumed.gigabits
    loading, training = a_round * a_byte + joining_seconds(config, unrolls), config.batch.t_target * assumed.update_ms
    return Times(
        lambda envs: np.interp(envs, GROUPS, steps),
        ticket / 1e3,
        further / 1e3,
        weights * a_byte,
        loading,
        training / 1e3,
    )


def project(spaces: Spaces, measured: Times, case: tuple, assumed: argparse.Namespace) -> dict[str, Any]:
    added_ms, cores, settings = case
    times = measured._replace(step=lambda envs: measured.step(envs) + envs * added_ms / 1000)
    machine = Machine((min(cores, WORKER_CORES),) * math.ceil(cores / WORKER_CORES), 1, has_gpu=True)
    config = fit(load_config("ant", settings), spaces, machine, SimpleNamespace(step_seconds=times.step))
    simulation = Simulation(config, times, WORKER_CORES)
    speed = config.batch.round_unrolls * config.batch.unroll_length / simulation.run()
    used = config.cluster.samplers * config.cluster.sampler_cores
    price = assumed.head_price + math.ceil(used / WORKER_CORES) * assumed.worker_price
    return {
        "ms added to a step": added_ms,
        "cores": cores,
        "settings": settings,
        "samplers": config.cluster.samplers,
        "cores of each": config.cluster.sampler_cores,
        "envs a group": config.env.group_size,
        "steps/s": int(float(f"{speed:.3g}")),
        "share of linear": round(speed / (cores * GROUPS[-1] / times.step(GROUPS[-1])), 2),
        "busy": {who: round(float(seconds / simulation.now), 2) for who, seconds in simulation.busy.most_common()},
        "USD for 1e9 steps": round(price * 1e9 / speed / 3600, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-ms", type=float, default=2.0, help="one update, as `make gpu-check` measures it")
    parser.add_argument("--gigabits", type=float, default=10.0, help="the learner's network link")
    parser.add_argument("--head-price", type=float, default=1.32, help="USD an hour, with the GPU")
    parser.add_argument("--worker-price", type=float, default=0.67, help=f"USD an hour for {WORKER_CORES} cores")
    assumed = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    spaces = probe((config := load_config("ant")).env)
    times = measure(config, spaces, assumed)
    costs = {name: round(1000 * seconds, 2) for name, seconds in times._asdict().items() if name != "step"}
    costs["step"] = {envs: round(1000 * times.step(envs), 3) for envs in GROUPS}
    rows = [project(spaces, times, case, assumed) for case in CASES]
    results.save("projection", rows, assumed=vars(assumed), milliseconds=costs)


if __name__ == "__main__":
    main()
