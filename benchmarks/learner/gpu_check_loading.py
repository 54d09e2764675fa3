"""For gpu_check.py: load each round in another thread while the last one trains, as a learner does in async."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from benchmarks.learner.update import ANT, made_up_round
from vmpo.algorithm.interface import Steps
from vmpo.config import Config
from vmpo.data.records import Unrolls
from vmpo.learning.replicas import Replicas
from vmpo.roles.learner import Learner

ROUNDS = 3
STALL_CYCLES = 10**9  # about half a second


class SlowGather(Replicas):
    """One learner that copies a round's steps as replicas do, and is kept waiting first, as by a slower replica."""

    def __init__(self) -> None:
        self.queued = Event()
        self.sources: list[weakref.ref[Tensor]] = []

    def gather(self, record: Any) -> Any:
        if not isinstance(record, Steps):
            return record
        if record.reward.is_cuda:
            torch.cuda._sleep(STALL_CYCLES)
        copy, self.sources = Steps(*(each.clone() for each in record)), [weakref.ref(each) for each in record]
        self.queued.set()
        return copy


def in_turns(config: Config) -> Tensor:
    """How the rounds move the weights when nothing overlaps."""
    learner = Learner(config, ANT)
    before = parameters_to_vector(learner.update.parameters()).detach()
    for number in range(ROUNDS):
        learner.load(_round(config, number))
        learner.train(0.0)
    return parameters_to_vector(learner.update.parameters()).detach() - before


def overlapped(config: Config) -> tuple[Tensor, int]:
    """The same with `load` beside `train`, and how many updates began after their round's tensors had been freed.

    Whether another round lands in freed memory is up to the allocator, so the weights alone could miss that fault.
    """
    replicas, trained, too_late = SlowGather(), Event(), []
    learner = Learner(config, ANT)
    learner.replicas = replicas  # and not the update's, since torch 2.11 cannot trace this subclass
    before, step = parameters_to_vector(learner.update.parameters()).detach(), learner.step

    def watched_step(*batch: Any) -> dict[str, Tensor]:
        too_late.append(any(source() is None for source in replicas.sources))
        return step(*batch)

    def keep_loading(parts: list[tuple[Unrolls, slice]]) -> None:
        """Again and again, so as to meet every part of `train`, and the capture of a CUDA graph too."""
        replicas.queued.wait()
        learner.load(parts)
        while not trained.wait(0.05):
            learner.unload()
            learner.load(parts)

    learner.step = watched_step
    learner.load(_round(config, 0))
    with ThreadPoolExecutor(1) as pool:
        for number in range(ROUNDS):
            replicas.queued.clear()
            trained.clear()
            loading = pool.submit(keep_loading, _round(config, number + 1))
            try:
                learner.train(0.0)
            finally:
                trained.set()
                replicas.queued.set()  # in case `train` failed before it gathered
            loading.result()
    return parameters_to_vector(learner.update.parameters()).detach() - before, sum(too_late)


def _round(config: Config, number: int) -> list[tuple[Unrolls, slice]]:
    return [(made_up_round(config, seed=number)._replace(version=number), slice(None))]
