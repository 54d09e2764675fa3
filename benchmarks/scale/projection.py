"""Project the steps/s of `ant` on 16 to 1,024 cores and one GPU, and its price, from costs measured on this machine.

It reads the results of coordination.py. The GPU, the network and the prices are assumptions, given as flags.
"""

import argparse
import math
import time
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import results
from vmpo.config import Config
from vmpo.config.loading import load_config
from vmpo.data.records import Unrolls
from vmpo.envs.probe import probe
from vmpo.learning.batches import assemble
from vmpo.roles.coordinator import largest_ticket, split_envs
from vmpo.roles.sampler import Sampler
from vmpo.runtime.actor_runtime import groups_to_keep_up

CASES = [(mode, cores, {}) for mode in ("sync", "async") for cores in (16, 32, 64, 256, 1024)]
# What the cluster files ask for: all of a sampler's envs in one group, which steps faster.
CASES.append(("async", 32, {"env.group_size": 256}))
# More envs and more lag, so that each ticket is larger and the driver sees fewer.
CASES.append(("async", 1024, {"env.num_envs": 65_536, "env.group_size": 64, "sync.max_lag": 12}))
WORKER_CORES = 32
TURNS, SECONDS = 15, 0.5


class Costs(NamedTuple):
    core_speed: float
    joining_speed: float
    result: Unrolls


def group_size(config: Config) -> int:
    return split_envs(config)[-1][-1]


def sampling(sampler: Sampler) -> float:
    """The steps/s of one core."""
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        steps += sampler.sample(0)[1].valid.sum()
    return steps / (time.perf_counter() - started)


def joining(config: Config, unrolls: Unrolls) -> float:
    """The steps/s at which the learner's host copies such results into one round."""
    count = config.batch.round_unrolls // unrolls.valid.shape[1]
    parts = [(unrolls._replace(vector=unrolls.vector.copy()), slice(None)) for _ in range(count)]
    started = time.perf_counter()
    assemble(parts, torch.device("cpu"))
    return count * unrolls.valid.size / (time.perf_counter() - started)


def measure(config: Config, groups: set[int]) -> dict[int, Costs]:
    """For each size of group. They take turns, since the machine's speed drifts."""
    samplers = [Sampler(config, probe(config.env), [group], np.random.SeedSequence(0)) for group in groups]
    firsts = [sampler.sample(0)[1] for sampler in samplers]
    pairs = list(zip(samplers, firsts, strict=True))
    turns = [[(sampling(sampler), joining(config, first)) for sampler, first in pairs] for _ in range(TURNS)]
    medians = np.median(turns, axis=0)
    return {group: Costs(*speeds, first) for group, speeds, first in zip(groups, medians, firsts, strict=True)}


def project(config: Config, costs: Costs, ticket_ms: float, assumed: argparse.Namespace) -> dict[str, Any]:
    cores, group = config.cluster.samplers, group_size(config)
    core_speed, joining_speed, unrolls = costs
    steps, size = unrolls.valid.size, sum(field.nbytes for field in unrolls if isinstance(field, np.ndarray))
    room = largest_ticket(config.sync, config.batch.round_unrolls, cores) // group
    groups = max(min(groups_to_keep_up(cores, steps / core_speed), room), 1)
    limits = {
        "samplers": cores * core_speed,
        "driver": groups * steps * 1000 / ticket_ms,
        "joining": joining_speed,
        "link": steps * assumed.gigabits * 1e9 / 8 / size,
        "updates": config.batch.batch_size * config.batch.unroll_length * 1000 / assumed.update_ms,
    }
    # Sampling, loading and training overlap in async. In sync they take turns.
    sampled, loaded = min(limits["samplers"], limits["driver"]), 1 / (1 / limits["joining"] + 1 / limits["link"])
    stages = np.array([sampled, loaded, limits["updates"]])
    speed = stages.min() if config.sync.mode == "async" else 1 / (1 / stages).sum()
    slowest = (min(("samplers", "driver"), key=limits.__getitem__), "loading", "updates")[stages.argmin()]
    price = assumed.head_price + math.ceil(cores / WORKER_CORES) * assumed.worker_price
    return {
        "mode": config.sync.mode,
        "cores": cores,
        "envs": config.env.num_envs,
        "envs a group": group,
        "groups a ticket": groups,
        **{name: int(float(f"{value:.2g}")) for name, value in (limits | {"steps/s": speed}).items()},
        "limited by": slowest,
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
    # With one group in a ticket, the cost of a round is spread over the most tickets.
    (single,) = (row for row in results.load("coordination") if not row["several groups a ticket"])
    ticket_ms = float(np.mean(single["driver's CPU, ms a ticket"]))
    configs = [load_config("ant", {"sync.mode": mode, "cluster.samplers": cores} | more) for mode, cores, more in CASES]
    costs = measure(load_config("ant"), set(map(group_size, configs)))
    rows = [project(config, costs[group_size(config)], ticket_ms, assumed) for config in configs]
    results.save("projection", rows, assumed=vars(assumed))


if __name__ == "__main__":
    main()
