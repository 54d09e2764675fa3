"""Check the learner on a GPU against the CPU, time it, and train `ant`. It needs no Ray, and writes one result file."""

import argparse
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters

import vmpo
from benchmarks import results
from benchmarks.learner.gpu_check_loading import in_turns, overlapped
from benchmarks.learner.gpu_check_placement import seen_by_roles
from benchmarks.learner.update import ANT, FLOAT32, made_up_round, time_updates, train_round
from vmpo.algorithm import masked
from vmpo.algorithm.interface import Loss, Steps
from vmpo.config import Config
from vmpo.config.loading import load_config, override
from vmpo.data.spaces import Leaf, Spaces
from vmpo.errors import InputError
from vmpo.learning.device import choose_device, has_bfloat16
from vmpo.learning.rendezvous import Rendezvous
from vmpo.learning.replicas import ALONE, Replicas
from vmpo.roles.learner import Learner
from vmpo.system.memory import keep_freed_memory

# One image for each of the two sets of convolutions.
WITH_IMAGES = replace(
    ANT, leaves=(*ANT.leaves, Leaf(("large",), "image", (4, 84, 84)), Leaf(("small",), "image", (3, 7, 7)))
)
BFLOAT16, COMPILED = {"learner.precision": "bfloat16"}, {"learner.compile": True}
SMALL_BATCHES = {"batch.batch_size": 8, "batch.unroll_length": 10}
HOLDING = {"loss.objective": "benchmarks.learner.gpu_check:Holding"}
VARIANTS = {
    "eager": ({}, ANT),
    "compiled": (COMPILED, ANT),
    "bfloat16": (BFLOAT16, ANT),
    "compiled bfloat16": (COMPILED | BFLOAT16, ANT),
    "recurrent": ({"policy.core": "lstm"}, ANT),
    "convolutions": (SMALL_BATCHES, WITH_IMAGES),
    "compiled convolutions": (COMPILED | SMALL_BATCHES, WITH_IMAGES),
    "an objective's tensors": (HOLDING, ANT),
}
PLAIN_CPU = {"learner.device": "cpu", "learner.compile": False, "learner.precision": "float32"}
# A gap is the distance between two learners' weights after a round, over how far the round moved them.
# Rounding alone opens one, since it can move a step out of the top half. Unrelated updates are 1.4 apart.
LARGEST_GAP = {"float32": 0.1, "bfloat16": 0.4}
LARGEST_LOG_PROB_GAP = 1e-3
TRAINING_SECONDS, REPLICAS_SECONDS = 30, 600

Row = dict[str, Any]


class Holding(vmpo.Objective):
    """It makes a tensor and a module on the CPU, as a user's would."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.weights, self.teacher = torch.linspace(0, 1, 8), nn.LayerNorm(8).requires_grad_(False)

    def __call__(self, steps: Steps, policy: Any, *others: Any) -> Loss:
        loss = super().__call__(steps, policy, *others)
        errors = self.weights * (policy.mean - self.teacher(steps.action))
        loss.terms["imitation"] = masked.mean(errors.square().sum(-1), steps.valid)
        return loss


def first_round(config: Config, spaces: Spaces = ANT, replicas: Replicas = ALONE) -> tuple[Tensor, Callable[[], None]]:
    """How it moves the weights, and what trains another."""
    learner = Learner(config, spaces, replicas=replicas)
    own = override(config, {"batch.batch_size": config.batch.batch_size // len(replicas.shares)})
    unrolls = made_up_round(own, learner.update.agent.state_width, reset_chance=0.01, seed=replicas.rank)
    random, rows = np.random.default_rng(replicas.rank), unrolls.first.shape
    images = tuple(random.integers(256, size=(*rows, *leaf.image_shape), dtype="u1") for leaf in spaces.layout.images)
    before = nn.utils.parameters_to_vector(learner.update.parameters()).detach()
    (train := partial(train_round, learner, unrolls._replace(images=images)))()
    return (nn.utils.parameters_to_vector(learner.update.parameters()).detach() - before).cpu(), train


def judged(moved: Tensor, expected: Tensor, precision: str = "float32") -> Row:
    gap = ((moved - expected).norm() / expected.norm()).item()
    return {"outcome": "ok" if gap <= LARGEST_GAP[precision] else "FAILED", "gap": float(f"{gap:.2g}")}


def failed(cause: str) -> Row:
    return {"outcome": "FAILED", "cause": cause}


def needs_graphs(config: Config) -> bool:
    return config.learner.compile and config.learner.device == "cuda"


def check_graphs(config: Config, train: Callable[[], None]) -> Row:
    """Where torch cannot capture a CUDA graph, it only logs that, and the update is right but several times slower."""
    if not needs_graphs(config):
        return {}
    graph = torch.cuda.CUDAGraph
    with patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        train()
    updates, skips = config.batch.t_target * config.batch.epochs, counters["inductor"]["cudagraph_skips"]
    if skips or replay.call_count < updates:
        return failed(f"CUDA graphs were skipped: {skips} given up, {replay.call_count} replays in {updates} updates")
    return {"graphs an update": replay.call_count / updates}


def check_update(config: Config, expected: Tensor, spaces: Spaces = ANT, timed: bool = True) -> Row:
    if config.learner.precision == "bfloat16" and not has_bfloat16(torch.device(config.learner.device)):
        return {"outcome": "not run", "cause": "the device has no bfloat16"}
    moved, train = first_round(config, spaces)
    row = judged(moved, expected, config.learner.precision) | check_graphs(config, train)
    return row | ({"ms an update": round(time_updates([train], config, 5)[0], 2)} if timed else {})


def check_loading(config: Config) -> Row:
    moved, too_late = overlapped(config)
    row = judged(moved, in_turns(config))
    return row | (failed(f"{too_late} updates began after their round's tensors were freed") if too_late else {})


def _replica(config: Config, rank: int, gpu: str, folder: Path) -> tuple[np.ndarray, Row]:
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu  # as Ray does
    torch.set_num_threads(1)
    Rendezvous("127.0.0.1").join(folder / "rendezvous", rank, 2, torch.device(config.learner.device))
    moved, train = first_round(config, replicas=Replicas((1, 1), rank))
    return moved.numpy(), check_graphs(config, train)


def on_two_replicas(config: Config) -> tuple[Tensor, Row]:
    """The pool kills them, as a run does its replicas.

    To destroy the process group would hang while a CUDA graph holds its NCCL kernels (pytorch#115388).
    """
    gpus = (os.environ.get("CUDA_VISIBLE_DEVICES", "0,1") + ",").split(",")
    answers: SimpleQueue[Any] = SimpleQueue()
    with TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(2) as pool:
        for rank in range(2):
            pool.apply_async(_replica, (config, rank, gpus[rank], Path(folder)), {}, answers.put, answers.put)
        graphs: Row = {}
        for _ in range(2):
            try:
                answer = answers.get(timeout=REPLICAS_SECONDS)
            except Empty:
                raise TimeoutError(f"a replica gave no answer in {REPLICAS_SECONDS} s") from None
            if isinstance(answer, Exception):
                raise answer  # at once, since the other would wait for it
            graphs |= answer[1]
    return torch.from_numpy(answer[0]), graphs


def check_replicas(config: Config) -> Row:
    if config.learner.device == "cuda" and torch.cuda.device_count() < 2:
        return {"outcome": "not run", "cause": "there is one GPU"}
    moved, graphs = on_two_replicas(config)
    return judged(moved, on_two_replicas(override(config, PLAIN_CPU))[0]) | graphs


def check_placement(device: str, gpus: int) -> Row:
    """In a rehearsal Ray's GPU is one in name only, so the learner is shown it and stays on the CPU."""
    if not find_spec("ray"):
        return {"outcome": "not run", "cause": "Ray is not installed"}
    seen = seen_by_roles(gpus)
    expected = {"learner": {"device": device if gpus else "cpu", "GPUs": gpus}}
    if gpus:
        expected["sampler"] = {"device": "cpu", "GPUs": 0}
    wrong = [f"the {role} has {seen[role]}, and not {own}" for role, own in expected.items() if seen[role] != own]
    return failed("; ".join(wrong)) if wrong else {"outcome": "ok"}


def check_training(device: str, settings: dict[str, Any], timed: bool) -> Row:
    """The sampler works out each action's probability, on the CPU unless its group is large, and the learner again."""
    with TemporaryDirectory() as folder:
        own = {"learner.device": device, "cluster.backend": "inline", "run.max_seconds": TRAINING_SECONDS}
        lines = vmpo.read_metrics(vmpo.train(load_config("ant", own | settings | {"run.dir": folder}), quiet=True))
    gap = max(line["sync/log_prob_gap"] for line in lines)
    speeds = {
        "ms an update": round(1000 * lines[-1]["time/learner_work"] / load_config("ant").batch.t_target, 2),
        "steps": lines[-1]["env_steps"],
        "steps/s": round(lines[-1]["speed/steps_per_second"]),
    }
    row = {"outcome": "ok" if gap <= LARGEST_LOG_PROB_GAP else "FAILED", "gap": float(f"{gap:.2g}")}
    return row | (speeds if timed else {})


def checks(base: Config, timed: bool) -> dict[str, Callable[[], Row]]:
    references: dict[str, Tensor] = {}

    def check_variant(settings: dict[str, Any], spaces: Spaces) -> Row:
        plain = override(base, settings | PLAIN_CPU)
        if (key := repr((plain, spaces))) not in references:
            references[key] = first_round(plain, spaces)[0]
        return check_update(override(base, settings), references[key], spaces, timed)

    device, compiled = base.learner.device, override(base, COMPILED)
    return {name: partial(check_variant, *variant) for name, variant in VARIANTS.items()} | {
        "load beside train, eager": partial(check_loading, base),
        "load beside train, compiled": partial(check_loading, compiled),
        "two replicas, eager": partial(check_replicas, base),
        "two replicas, compiled": partial(check_replicas, compiled),
        "Ray gives the learner a GPU": partial(check_placement, device, 1),
        "Ray gives the learner none": partial(check_placement, device, 0),
        "training ant inline": partial(check_training, device, {}, timed),
        "training ant inline, compiled": partial(check_training, device, COMPILED, timed),
    }


def run(name: str, check: Callable[[], Row], timed: bool = True) -> Row:
    torch.compiler.reset()  # an earlier check's graphs would hold memory, and count towards the limit on recompiling
    counters.clear()
    started = time.monotonic()
    try:
        row = check()
    except Exception as error:  # it is this check's result, and the others may still pass
        traceback.print_exc()
        row = failed(" ".join(repr(error).split())[:500])
    print(f"{row['outcome']}: {name}", file=sys.stderr)
    return {"check": name, **row} | ({"seconds": round(time.monotonic() - started)} if timed else {})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses it, and times nothing")
    device = parser.parse_args().device
    try:
        choose_device(device)
    except InputError as error:
        parser.exit(2, f"There is no GPU to check: {error}\n")
    torch.set_num_threads(1)
    keep_freed_memory()
    base, on_gpu = load_config("ant", {"learner.device": device, "batch.t_target": 20} | FLOAT32), device == "cuda"
    rows = [run(name, check, on_gpu) for name, check in checks(base, on_gpu).items()]
    results.save("gpu_check", rows, gpu=torch.cuda.get_device_name() if on_gpu else "")
    return int(any(row["outcome"] == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
