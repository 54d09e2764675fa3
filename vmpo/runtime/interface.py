"""What the trainer may ask of a runtime. A handle stands for data that stays where it is."""

from typing import Any, Protocol

from torch import Tensor

from vmpo.config import Config
from vmpo.data.records import Piece, Weights
from vmpo.roles.coordinator import Ticket
from vmpo.runtime.events import Event


class Runtime(Protocol):
    """Every request but `learner_state` and `close_samplers` returns at once, and is answered by an event."""

    config: Config  # with the samplers, their groups and the learner's threads settled
    has_begun: bool  # enough roles have come up for sampling to begin

    def start_learner(self, state: dict[str, Tensor] | None, version: int) -> None: ...

    def start_samplers(self, groups: list[list[int]], start: int, progress: float) -> None:
        """`start` is the number of this start of the run, so that a resumed run gets new seeds.

        Here and in `sample`, `progress` is the share of the budget that is spent, which the envs are told.
        """

    def sample(self, ticket: Ticket, weights: Any, progress: float) -> None: ...

    def load(self, pieces: list[Piece]) -> None: ...

    def train(self, progress: float) -> None: ...

    def evaluate(self, weights: Weights) -> None: ...

    def close_samplers(self) -> None:
        """Wait until the samplers' envs are closed. The samplers send no events after this."""

    def copy_state(self, tag: Any) -> None:
        """Ask for a copy of the learner's state, taken before it trains any round requested after this call."""

    def learner_state(self) -> dict[str, Tensor] | None:
        """The learner's state, or None if the learner is lost. An event also reports that loss."""

    def wait(self) -> list[Event]:
        """The events since the last call. Returns within about a second, possibly with none."""
