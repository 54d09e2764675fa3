"""Turns the answers of Ray actors into events, and their deaths and silences into losses."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from vmpo.errors import EnvError, InputError, RunError
from vmpo.runtime import nodes
from vmpo.runtime.events import Event
from vmpo.runtime.patience import Patience

_POLL_SECONDS = 0.5
_LONGEST_TICK = 2.0
_MEND = (
    "It works in the driver, so install it on every node, or put it in the working folder "
    "and name it as module:Id. cluster.ship sends further modules."
)
log = logging.getLogger(__name__)

Then = Callable[[Any], Event | None]


@dataclass(eq=False)
class Worker:
    """One life of one role."""

    name: str
    actor: Any
    patience: Patience
    on_loss: Callable[[], Event]
    ready: bool = False
    gone: bool = False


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
    def __init__(self, start_seconds: float, survive_env_errors: bool) -> None:
        self.start_seconds, self.survive_env_errors = start_seconds, survive_env_errors
        self.driver = nodes.reporter()()
        self._answers: SimpleQueue[tuple[_Call, Future]] = SimpleQueue()
        self._calls: set[_Call] = set()
        self._events: list[Event] = []
        self._shown: set[str] = set()
        self._clock, self._last_tick, self._last_check = 0.0, time.monotonic(), 0.0

    def now(self) -> float:
        """Seconds that the driver has been watching. A suspended laptop must not make every role look hung."""
        tick, self._last_tick = self._last_tick, time.monotonic()
        self._clock += min(self._last_tick - tick, _LONGEST_TICK)
        return self._clock

    def launch(self, worker: Worker, start: Callable[[], tuple[ray.ObjectRef, Then]]) -> None:
        """Wait for as long as the actor has no place, check its node, then start it."""

        def placed(node: nodes.NodeReport) -> None:
            nodes.require_same_versions(node, self.driver)
            answer, then = start()

            def started(value: Any) -> Event | None:
                worker.ready = True
                return then(value)

            self.expect(worker, answer, started, self.start_seconds)

        self.expect(worker, worker.actor.placed.remote(), placed, math.inf)

    def expect(self, worker: Worker, answer: ray.ObjectRef, then: Then, deadline: float | None = None) -> None:
        if worker.gone:  # lost a moment ago, as an event is about to say
            return
        self._calls.add(call := _Call(worker, then, self.now(), deadline))
        # A callback costs the same for any number of samplers, where `ray.wait` would go through them all.
        answer.future().add_done_callback(lambda future: self._answers.put((call, future)))

    def poll(self) -> list[Event]:
        try:
            self._answered(*self._answers.get(block=not self._events, timeout=_POLL_SECONDS))
            for _ in range(self._answers.qsize()):
                self._answered(*self._answers.get())
        except Empty:
            pass
        if (now := self.now()) - self._last_check >= _POLL_SECONDS:
            self._last_check = now
            for call in list(self._calls):
                if not call.worker.gone and call.overdue(now):
                    call.worker.patience.hung(call.worker.name)
                    self.lose(call.worker, f"it hung: there was no answer for {now - call.since:.0f} s")
        events, self._events = self._events, []
        return events

    def lose(self, worker: Worker, cause: str) -> None:
        worker.gone, worker.ready = True, False
        ray.kill(worker.actor)
        if cause in self._shown and "\n" in cause:  # a traceback is shown once
            cause = f"{cause.splitlines()[-1]} (the traceback is above)"
        self._shown.add(cause)
        worker.patience.failed(worker.name, cause)
        log.warning("warning: replacing %s: %s", worker.name, cause)
        self._events.append(worker.on_loss())

    def _answered(self, call: _Call, future: Future) -> None:
        self._calls.remove(call)
        if (worker := call.worker).gone:
            return
        try:
            value = future.result()
        except RayError as error:
            self.lose(worker, self._cause(worker, error))
            return
        if call.deadline is None:
            worker.patience.took(self.now() - call.since)
        if event := call.then(value):
            self._events.append(event)

    def _cause(self, worker: Worker, error: RayError) -> str:
        """Why the worker is lost. What a successor would only meet again is raised instead."""
        if not isinstance(error, RayTaskError):
            return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        cause = error.cause
        if isinstance(cause, InputError | EnvError) and not worker.ready and "no module" in str(cause).lower():
            raise InputError(f"{worker.name} cannot make the env on its node. {_MEND}\n{cause}") from None
        if isinstance(cause, InputError):
            raise InputError(f"{worker.name} cannot start on its node: {cause}") from None
        if isinstance(cause, RunError) and not (isinstance(cause, EnvError) and self.survive_env_errors):
            raise cause from None
        return str(cause) if isinstance(cause, EnvError) else error.traceback_str.strip()
