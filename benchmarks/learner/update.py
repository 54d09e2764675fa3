"""Time the learner's update on data of Ant's shapes, beside its bare matrix products. It needs no Ray or MuJoCo."""

import argparse
from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
import torch

from benchmarks import results
from benchmarks.learner.products import bare_products
from vmpo.config import Config
from vmpo.config.loading import load_config, override
from vmpo.data.actions import ActionSpec
from vmpo.data.records import Unrolls
from vmpo.data.spaces import Leaf, Spaces
from vmpo.learning.device import has_bfloat16
from vmpo.roles.learner import Learner
from vmpo.system.memory import keep_freed_memory

ANT = Spaces((Leaf((), "real", (105,)),), ActionSpec((8,), "float32", (-1.0,) * 8, (1.0,) * 8))
FLOAT32 = {"learner.precision": "float32"}


def made_up_round(config: Config, state_width: int = 0, reset_chance: float = 0.0, seed: int = 0) -> Unrolls:
    random, steps = np.random.default_rng(seed), (config.batch.unroll_length, config.batch.round_unrolls)
    rows = (steps[0] + 1, steps[1])
    return Unrolls(
        vector=random.standard_normal((*rows, 105), np.float32),
        images=(),
        first=random.random(rows) < reset_chance,
        action=random.standard_normal((*steps, 8), np.float32) / 2,
        log_prob=np.full(steps, -8, np.float32),
        reward=random.standard_normal(steps, np.float32),
        terminated=random.random(steps) < 0.01,
        valid=np.ones(steps, bool),
        task=np.zeros((1, steps[1]), np.int64),
        state=np.zeros((steps[1], state_width), np.float32),
        version=0,
    )


def train_round(learner: Learner, unrolls: Unrolls) -> None:
    learner.load([(unrolls._replace(version=learner.version), slice(None))])
    learner.train(0.0)  # it ends by reading the metrics, which waits for the device


def time_updates(rounds: list[Callable[[], Any]], config: Config, turns: int) -> list[float]:
    """The median milliseconds of an update, with its share of the round's other work. The rounds take turns."""
    seconds = [[timeit(each, number=1) for each in rounds] for _ in range(turns)]
    return (1000 * np.median(seconds, 0) / (config.batch.t_target * config.batch.epochs)).tolist()


def time_eager(preset: str, updates: int) -> list[float]:
    """The milliseconds of an update's bare products and of the eager update, on one thread of the CPU."""
    torch.set_num_threads(1)
    keep_freed_memory()
    config = load_config(preset, {"learner.device": "cpu", "batch.t_target": updates})
    eager = partial(train_round, Learner(config, ANT), made_up_round(config))
    return time_updates([bare_products(eager, "cpu"), eager], config, 7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    keep_freed_memory()  # as every role's process does
    config = load_config("ant", {"learner.device": device, "batch.t_target": 100 if device == "cuda" else 20} | FLOAT32)
    unrolls = made_up_round(config)
    variants = {"eager": {}, "compiled": {"learner.compile": True}}
    if has_bfloat16(torch.device(device)):
        variants["bfloat16"] = {"learner.precision": "bfloat16"}
        variants["compiled bfloat16"] = variants["compiled"] | variants["bfloat16"]
    learners = {name: Learner(override(config, settings), ANT) for name, settings in variants.items()}
    reference = Learner(override(config, {"learner.device": "cpu"}), ANT)
    for learner in (reference, *learners.values()):
        train_round(learner, unrolls)

    rows: list[dict[str, Any]] = [{"update": "bare products"}]
    for name, learner in learners.items():
        pairs = zip(learner.update.parameters(), reference.update.parameters(), strict=True)
        gap = torch.cat([(ours.cpu() - theirs).abs().flatten() for ours, theirs in pairs]).mean().item()
        rows.append({"update": name, "mean weight gap to the CPU's eager round": float(f"{gap:.1g}")})
    rounds = [partial(train_round, learner, unrolls) for learner in learners.values()]
    times = time_updates([bare_products(rounds[0], device), *rounds], config, 7)
    for row, milliseconds in zip(rows, times, strict=True):
        row |= {"ms": round(milliseconds, 2), "times bare": round(milliseconds / times[0], 2)}
    results.save("update", rows, gpu=torch.cuda.get_device_name() if device == "cuda" else "")


if __name__ == "__main__":
    main()
