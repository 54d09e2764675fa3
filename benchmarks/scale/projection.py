"""Project the steps/s of `ant` in async on 16 to 1,024 cores, from costs measured on this machine.

It reads the results of coordination.py. The GPU and the network are assumptions, given as flags.
"""

import argparse
import time

import numpy as np
import torch

from benchmarks import results
from vmpo.config import Config
from vmpo.config.loading import load_config
from vmpo.data.records import Unrolls
from vmpo.envs.guard import probe
from vmpo.learning.batches import assemble
from vmpo.roles.coordinator import split_envs
from vmpo.roles.sampler import Sampler

# The last two have more envs, so that each result is larger and the driver sees fewer.
CASES = [(16, {}), (64, {}), (256, {}), (1024, {})] + [
    (cores, {"env.num_envs": 64 * cores, "env.group_size": 64}) for cores in (256, 1024)
]
SECONDS = 3


def sampling(config: Config, group: int) -> tuple[float, Unrolls]:
    """The steps/s of one core with groups of this size, and one of its results."""
    sampler = Sampler(config, probe(config.env), [group], np.random.SeedSequence(0))
    _, unrolls = sampler.sample(0)
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        steps += sampler.sample(0)[1].valid.sum()
    return steps / (time.perf_counter() - started), unrolls


def joining(config: Config, unrolls: Unrolls) -> float:
    """The steps/s at which the learner's host copies such results into one round."""
    count, times = config.batch.round_unrolls // unrolls.valid.shape[1], []
    parts = [(unrolls._replace(vector=unrolls.vector.copy()), slice(None)) for _ in range(count)]
    for _ in range(3):
        started = time.perf_counter()
        assemble(parts, torch.device("cpu"))
        times.append(time.perf_counter() - started)
    return count * unrolls.valid.size / float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-ms", type=float, default=1.0, help="one update, as learner/update.py measures it")
    parser.add_argument("--gigabits", type=float, default=25.0, help="the learner's network link")
    options = parser.parse_args()
    torch.set_num_threads(1)
    result_ms = max(np.mean(row["driver's CPU, ms a result"]) for row in results.load("coordination"))
    rows = []
    for cores, settings in CASES:
        config = load_config("ant", {"sync.mode": "async", "cluster.samplers": cores} | settings)
        group = split_envs(config)[-1][-1]
        core_speed, unrolls = sampling(config, group)
        steps, size = unrolls.valid.size, sum(field.nbytes for field in unrolls if isinstance(field, np.ndarray))
        limits = {
            "samplers": cores * core_speed,
            "driver": steps * 1000 / result_ms,
            "joining": joining(config, unrolls),
            "link": steps * options.gigabits * 1e9 / 8 / size,
            "updates": config.batch.batch_size * config.batch.unroll_length * 1000 / options.update_ms,
        }
        rounded = {name: int(float(f"{limit:.2g}")) for name, limit in limits.items()}
        # One round trains while the samplers' groups in flight fill the next ones.
        shape = {
            "envs": config.env.num_envs,
            "group": group,
            "max_lag": 1 + cores * group // config.batch.round_unrolls,
        }
        rows.append({"cores": cores, **shape, **rounded, "first to saturate": min(limits, key=limits.get)})
    results.save("projection", rows, assumed=vars(options))


if __name__ == "__main__":
    main()
