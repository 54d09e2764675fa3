"""Turns the answers of actors into events, and their deaths and silences into losses."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from vmpo.errors import CopyError, EnvError, FaultError, InputError, RunError
from vmpo.redaction import redacted
from vmpo.runtime.events import Event
from vmpo.runtime.host import Failure, Host
from vmpo.runtime.patience import Patience

_POLL_SECONDS = 0.5
_LONGEST_TICK = 2.0
_MEND = (
    "It works in the driver, so install it on every node, or put it in the working folder "
    "and name it as module:name. cluster.ship sends further modules."
)
log = logging.getLogger(__name__)

Then = Callable[[Any], Event | None]


@dataclass(eq=False)
class Worker:
    """One life of one role. The learner's replicas are one worker, so they are lost and replaced together."""

    name: str
    actors: list[Any]
    patience: Patience
    on_loss: Callable[[], Event]
    retire: Callable[[RunError], Event] | None = None  # if the run can do without a role that keeps failing
    node: Any = None  # what its actor said of its place, once it has one
    ready: bool = False
    gone: bool = False

    @property
    def actor(self) -> Any:
        return self.actors[0]


@dataclass(frozen=True, eq=False)
class _Call:
    worker: Worker
    then: Then
    since: float
    deadline: float | None  # in seconds. None leaves it to the worker's patience

    def overdue(self, now: float) -> bool:
        if self.deadline is None:
            return self.worker.patience.overdue(self.worker.name, now - self.since)
        return now - self.since > self.deadline


class Supervisor:
    def __init__(self, host: Host, start_seconds: float, survive_env_errors: bool) -> None:
        self.host, self.start_seconds, self.survive_env_errors = host, start_seconds, survive_env_errors
        self.under_way = False  # the run has worked somewhere, so a role that cannot start has a bad node
        self.up: set[Worker] = set()  # launched, and not lost
        self._calls: dict[_Call, None] = {}  # in the order they were made
        self._events: list[Event] = []
        self._shown: set[str] = set()
        self._clock, self._last_tick, self._last_check = 0.0, time.monotonic(), 0.0

    def now(self) -> float:
        """Seconds that the driver has been watching. A suspended laptop must not make every role look hung."""
        tick, self._last_tick = self._last_tick, time.monotonic()
        self._clock += min(self._last_tick - tick, _LONGEST_TICK)
        return self._clock

    def launch(self, worker: Worker, start: Callable[[], tuple[Sequence[Any], Then]]) -> None:
        """Wait for as long as its actors have no place, check their nodes, then start them as in `expect_all`."""

        def placed(nodes: list[Any]) -> None:
            worker.node = nodes[0]
            try:
                for node in nodes:
                    self.host.check_node(node)
            except InputError as error:
                if not self.under_way:
                    raise
                self.lose(worker, str(error))
                return
            answers, then = start()

            def started(values: list[Any]) -> Event | None:
                worker.ready = True
                self.up.add(worker)
                return then(values)

            self.expect_all(worker, answers, started, self.start_seconds)

        self.expect_all(worker, [self.host.call(actor, "placed") for actor in worker.actors], placed, math.inf)

    def expect(self, worker: Worker, answer: Any, then: Then, deadline: float | None = None) -> None:
        if worker.gone:  # lost a moment ago, as an event is about to say
            return
        call = _Call(worker, then, self.now(), deadline)
        self._calls[call] = None
        self.host.watch(answer, call)

    def expect_all(self, worker: Worker, answers: Sequence[Any], then: Then, deadline: float | None = None) -> None:
        """`then` is given the list of their values."""
        values: dict[int, Any] = {}

        def arrived(index: int, value: Any) -> Event | None:
            values[index] = value
            return then([values[each] for each in sorted(values)]) if len(values) == len(answers) else None

        for index, answer in enumerate(answers):
            self.expect(worker, answer, partial(arrived, index), deadline)

    def poll(self) -> list[Event]:
        for call, value in self.host.answers(0 if self._events else _POLL_SECONDS):
            self._answered(call, value)
        if (now := self.now()) - self._last_check >= _POLL_SECONDS:
            self._last_check = now
            for call in list(self._calls):
                if not call.worker.gone and call.overdue(now):
                    call.worker.patience.hung(call.worker.name)
                    self.lose(call.worker, f"it hung: there was no answer for {now - call.since:.0f} s")
        events, self._events = self._events, []
        return events

    def dismiss(self, worker: Worker) -> None:
        worker.gone, worker.ready = True, False
        self.up.discard(worker)
        for actor in worker.actors:
            self.host.kill(actor)

    def lose(self, worker: Worker, cause: str) -> None:
        self.dismiss(worker)
        if cause in self._shown and "\n" in cause:  # a traceback is shown once
            cause = f"{cause.splitlines()[-1]} (the traceback is above)"
        self._shown.add(cause)
        try:
            worker.patience.failed(worker.name, cause)
        except RunError as error:
            if worker.retire is None:
                raise
            self._events.append(worker.retire(error))
            return
        log.warning("warning: replacing %s: %s", worker.name, redacted(cause))
        self._events.append(worker.on_loss())

    def _answered(self, call: _Call, value: Any) -> None:
        del self._calls[call]
        if (worker := call.worker).gone:
            return
        if isinstance(value, Failure):
            self.lose(worker, self._cause(worker, value))
            return
        if call.deadline is None:
            worker.patience.took(self.now() - call.since)
        if event := call.then(value):
            self._events.append(event)

    def _cause(self, worker: Worker, failure: Failure) -> str:
        """Why the worker is lost. What a successor would only meet again is raised instead."""
        cause = failure.raised
        if isinstance(cause, InputError | EnvError) and self.under_way and not worker.ready:
            return str(cause)
        if isinstance(cause, CopyError | FaultError) and worker.ready:  # the evaluator's. Training can go on
            return str(cause)
        if isinstance(cause, InputError | EnvError) and not worker.ready and "no module" in str(cause).lower():
            raise InputError(f"{worker.name} cannot make the env on its node. {_MEND}\n{cause}") from None
        if isinstance(cause, InputError):
            raise InputError(f"{worker.name} cannot start on its node: {cause}") from None
        if isinstance(cause, RunError) and not (isinstance(cause, EnvError) and self.survive_env_errors):
            raise cause from None
        return str(cause) if isinstance(cause, EnvError) else failure.cause
