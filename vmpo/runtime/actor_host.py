"""What the actor runtime needs of the system that holds its actors: Ray, or a scripted one in the tests."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol

FETCH_SECONDS = 120.0  # how long the learner waits for a result: longer than Ray takes to notice a dead node

Role = Literal["sampler", "learner", "evaluator"]


class Failure(NamedTuple):
    """Stands in for the answer to a call."""

    cause: str
    raised: BaseException | None = None  # by the role's own code. None if the actor was lost


class Host(Protocol):
    """A handle stands for a call's answer, and may be passed to other calls. It outlives the actor that made it."""

    def spawn(self, role: Role) -> Any:
        """A new actor, with the methods in on_ray/actors.py. Calls to it wait until it is placed on a node."""

    def call(self, actor: Any, method: str, *arguments: Any) -> Any:
        """Returns at once, with a handle for each thing that the method returns."""

    def watch(self, handle: Any, label: Any) -> None:
        """Have `answers` yield this handle's value, with this label."""

    def answers(self, seconds: float) -> Iterator[tuple[Any, Any]]:
        """Yield the label and value (or `Failure`) of each ready handle, waiting up to `seconds` for the first."""

    def fetch(self, handle: Any, seconds: float) -> Any:
        """Wait for one value or `Failure`."""

    def kill(self, actor: Any) -> None: ...

    def check_node(self, report: Any) -> None:
        """Raise if a node is unusable. `report` is the result of an actor's `placed` call."""

    def avoid(self, report: Any) -> None:
        """Place no more samplers on that node, if there is another."""

    def shortage(self) -> str:
        """A message for the user on why some actors may not have been placed yet."""
