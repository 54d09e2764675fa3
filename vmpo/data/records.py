"""The NumPy records that cross processes."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Logged = list[tuple[str, float]]  # keys of `env.log`, each with its value at the end of one episode


def means(logged: Logged) -> dict[str, float]:
    values = defaultdict(list)
    for key, value in logged:
        values[key].append(value)
    return {key: sum(each) / len(each) for key, each in values.items()}


class Unrolls(NamedTuple):
    """B unrolls of T steps. Row t holds an observation and the transition that leaves it.

    An episode's last observation is a row like any other, but its transition only resets the env,
    and is not `valid`. Only a vector env that resets in the same step has no such row.
    """

    vector: np.ndarray  # [T + 1, B, D] float32
    images: tuple[np.ndarray, ...]  # each [T + 1, B, C, H, W] uint8 or float32
    first: np.ndarray  # [T + 1, B] an episode starts at this row, with a zero recurrent state
    action: np.ndarray  # [T, B, A] as sampled, before scaling and clipping
    log_prob: np.ndarray  # [T, B] under the weights that sampled it
    reward: np.ndarray  # [T, B]
    terminated: np.ndarray  # [T, B] nothing follows, so the next row does not bootstrap
    valid: np.ndarray  # [T, B] a real step: neither a reset nor a fault
    task: np.ndarray  # [1, B] each env's place in `env.tasks`, or 0
    state: np.ndarray  # [B, S] the recurrent state from before row 0
    version: int

    @classmethod
    def joining(cls, parts: Sequence["Unrolls"]) -> "Unrolls":
        """Of one version, side by side."""
        vector, images, *rest, state, versions = zip(*parts, strict=True)
        joined = partial(np.concatenate, axis=1)
        pictures = tuple(map(joined, zip(*images, strict=True)))
        return cls._make([joined(vector), pictures, *map(joined, rest), np.concatenate(state), versions[0]])


class Weights(NamedTuple):
    """The agent's parameters and statistics after `version` rounds."""

    version: int
    arrays: dict[str, np.ndarray]


class Piece(NamedTuple):
    """Columns `start:stop` of one sampler result, which `handle` stands for."""

    ticket: int
    handle: Any
    start: int
    stop: int
    version: int

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass
class Episodes:
    """Sums over the episodes that ended in some stretch of sampling."""

    finished: int = 0
    return_sum: float = 0.0
    length_sum: int = 0
    shortened: int = 0  # first episodes, cut to spread the resets
    faults: int = 0
    fallbacks: int = 0  # steps that the lanes left to MuJoCo
    info: Logged = field(default_factory=list)

    def add(self, other: "Episodes") -> None:
        for name, value in vars(other).items():
            setattr(self, name, operator.iadd(getattr(self, name), value))


@dataclass(frozen=True)
class SampleReport:
    """What the driver learns of a sampler's result. The unrolls go to the learner alone."""

    episodes: Episodes
    seconds: float
    by_task: dict[str, Episodes] = field(default_factory=dict)  # with `env.tasks`, those that the groups hold

    @classmethod
    def joining(cls, reports: Sequence["SampleReport"]) -> "SampleReport":
        episodes, by_task = Episodes(), defaultdict[str, Episodes](Episodes)
        for report in reports:
            episodes.add(report.episodes)
            for name, own in report.by_task.items():
                by_task[name].add(own)
        return cls(episodes, sum(report.seconds for report in reports), dict(by_task))


@dataclass(frozen=True)
class TrainReport:
    steps: int
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    outliers: dict[str, str] = field(default_factory=dict)  # by kind, a warning about the largest


@dataclass(frozen=True)
class Score:
    """The outcome of an evaluation."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut: int  # episodes that had not ended at the step limit
    faults: int
    tasks: dict[str, "Score"] = field(default_factory=dict)
    info: Logged = field(default_factory=list)

    @classmethod
    def joining(cls, scores: list["Score"]) -> "Score":
        """All their episodes together."""
        returns = tuple(value for each in scores for value in each.returns)
        lengths = tuple(value for each in scores for value in each.lengths)
        cut, faults = sum(each.cut for each in scores), sum(each.faults for each in scores)
        return cls(returns, lengths, cut, faults, info=[pair for each in scores for pair in each.info])

    def summary(self) -> dict[str, Any]:
        by_task = {"tasks": {name: score.summary() for name, score in self.tasks.items()}} if self.tasks else {}
        return {
            "episodes": len(self.returns),
            "return_mean": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "return_min": min(self.returns),
            "return_max": max(self.returns),
            "length_mean": float(np.mean(self.lengths)),
            "cut": self.cut,
            "faults": self.faults,
            "info": means(self.info),
            **by_task,
        }


@dataclass
class Counters:
    """How far a run has come. From `dropped` to `learner_restarts` they are running totals."""

    round: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    progress: float = 0.0  # the share of the budget spent, which the schedules follow
    dropped: int = 0
    faults: int = 0
    fallbacks: int = 0
    sampler_restarts: int = 0
    learner_restarts: int = 0
    schedules_from: tuple[int, float] = (0, 0.0)  # the steps and seconds at which they last started
    score: float = -math.inf  # the newest evaluation's
