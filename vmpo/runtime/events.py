"""What the trainer hears back from a runtime."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from vmpo.data.records import SampleReport, Score, TrainReport
from vmpo.roles.coordinator import Ticket


@dataclass(frozen=True)
class SamplerReady:
    slot: int


@dataclass(frozen=True)
class Sampled:
    ticket: Ticket
    report: SampleReport
    unrolls: Any  # a handle


@dataclass(frozen=True)
class SamplerLost:
    """The runtime has already asked for a successor, or has retired the slot."""

    slot: int


@dataclass(frozen=True)
class LearnerReady:
    devices: list[str]  # of each replica
    weights: Any  # a handle


@dataclass(frozen=True)
class Loaded:
    lost: frozenset[int]  # the tickets whose results could not be fetched


@dataclass(frozen=True)
class Trained:
    report: TrainReport
    weights: Any  # a handle


@dataclass(frozen=True)
class StateCopied:
    tag: Any  # the tag that was passed to `copy_state`
    state: dict[str, Tensor]


@dataclass(frozen=True)
class LearnerLost:
    pass


@dataclass(frozen=True)
class Evaluated:
    score: Score | None  # None if the evaluator was lost, or could not make its envs


Event = SamplerReady | Sampled | SamplerLost | LearnerReady | Loaded | Trained | StateCopied | LearnerLost | Evaluated
