"""The NumPy records that cross processes."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from vmpo.data.info import Logged, info_means, info_shares, with_successes


class Unrolls(NamedTuple):
    """B unrolls of T steps. Row t holds an observation and the transition that leaves it.

    An episode's last observation is a row like any other, but its transition only resets the env,
    and is not `valid`. A terminated episode may lack that row, since nothing bootstraps from it.
    """

    vector: np.ndarray  # [T + 1, B, D] float32
    images: tuple[np.ndarray, ...]  # each [T + 1, B, C, H, W] uint8 or float32
    first: np.ndarray  # [T + 1, B] an episode starts at this row, from the core's first state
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
        """Concatenate unrolls of one weight version along the batch axis."""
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


class _Sums:
    def add(self, other: Self) -> None:
        for name, value in vars(other).items():
            setattr(self, name, operator.iadd(getattr(self, name), value))


@dataclass
class Endings(_Sums):
    """How many episodes ended in some stretch of sampling, in each way."""

    finished: int = 0
    shortened: int = 0  # first episodes, cut to spread the resets
    faults: int = 0
    fallbacks: int = 0  # steps that the lanes left to MuJoCo


@dataclass
class Episodes(_Sums):
    """Sums over some whole episodes."""

    count: int = 0
    return_sum: float = 0.0
    length_sum: int = 0
    info: Logged = field(default_factory=list)
    reward_terms: Logged = field(default_factory=list)


@dataclass(frozen=True)
class SampleReport:
    """The summary of a sampler's result that the driver gets. The unrolls go only to the learner.

    An episode's cohort is the version of the weights under which it began. A task is known by its place in `env.tasks`.
    """

    seconds: float
    endings: dict[int, Endings] = field(default_factory=dict)  # by task
    episodes: dict[tuple[int, int], Episodes] = field(default_factory=dict)  # those that finished, by task and cohort
    oldest_running: dict[tuple[int, int], float] = field(default_factory=dict)  # a cohort or inf, by task and group

    @classmethod
    def joining(cls, reports: Sequence["SampleReport"]) -> "SampleReport":
        """Merge the reports on parts of one group, which were sampled at the same time."""
        joined = cls(max(report.seconds for report in reports))
        for report in reports:
            for task, endings in report.endings.items():
                joined.endings.setdefault(task, Endings()).add(endings)
            for key, episodes in report.episodes.items():
                joined.episodes.setdefault(key, Episodes()).add(episodes)
            for key, cohort in report.oldest_running.items():
                joined.oldest_running[key] = min(cohort, joined.oldest_running.get(key, cohort))
        return joined


@dataclass(frozen=True)
class TrainReport:
    steps: int
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    outliers: dict[str, str] = field(default_factory=dict)  # for each kind of outlier, a warning about the largest


@dataclass(frozen=True)
class Score:
    """The outcome of an evaluation."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut: int  # episodes that had not ended at the step limit
    faults: int  # episodes that were left out and played again
    tasks: dict[str, "Score"] = field(default_factory=dict)
    info: Logged = field(default_factory=list)

    @classmethod
    def joining(cls, scores: list["Score"]) -> "Score":
        """Pool the episodes of several scores."""
        returns = tuple(value for each in scores for value in each.returns)
        lengths = tuple(value for each in scores for value in each.lengths)
        cut, faults = sum(each.cut for each in scores), sum(each.faults for each in scores)
        return cls(returns, lengths, cut, faults, info=[pair for each in scores for pair in each.info])

    def summary(self, success_keys: Sequence[str] = ()) -> dict[str, Any]:
        """The score as a dict. `success_keys` are info keys seen earlier, which these episodes may lack."""
        count, known = len(self.returns), with_successes(success_keys, self.info)
        by_task = {"tasks": {name: score.summary(known) for name, score in self.tasks.items()}} if self.tasks else {}
        return {
            "episodes": count,
            "return_mean": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "return_min": min(self.returns),
            "return_max": max(self.returns),
            "length_mean": float(np.mean(self.lengths)),
            "cut": self.cut,
            "faults": self.faults,
            "info": info_means(self.info, count, known),
            "info_share": info_shares(self.info, count),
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
    episodes: int = 0  # that finished
    logged_episodes: int = 0
    faults: int = 0
    fallbacks: int = 0
    sampler_restarts: int = 0
    learner_restarts: int = 0
    schedules_from: tuple[int, float] = (0, 0.0)  # the steps and seconds at which the schedules last started
    score: float = -math.inf  # the newest evaluation's return
    success_keys: tuple[str, ...] = ()  # those that the env's info has held
