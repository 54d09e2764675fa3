"""Knows which workers are alive. It turns their answers into events, and their deaths and silences into losses."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from vmpo.config import Config
from vmpo.errors import CopyError, EnvError, FaultError, InputError, RunError
from vmpo.redaction import redacted
from vmpo.runtime.actor_host import Failure, Host, Role
from vmpo.runtime.events import Event
from vmpo.runtime.hang_deadline import HangDeadline

MAX_FAILURES = 5
_POLL_SECONDS = 0.5
_NOTICE_SECONDS = 20.0
log = logging.getLogger(__name__)

Then = Callable[..., Event | None]


@dataclass(eq=False)
class Worker:
    """One instance of a role, from spawn to loss. The learner's replicas are one worker, and are lost together."""

    role: Role
    slot: int
    actors: list[Any]
    node: Any = None  # its first actor's report of its node, once it has been placed
    is_ready: bool = False

    @property
    def name(self) -> str:
        return f"sampler {self.slot}" if self.role == "sampler" else f"the {self.role}"


@dataclass(eq=False)
class _Request:
    worker: Worker
    answers: int
    then: Then
    since: float
    seconds: float | None  # None leaves it to the role's `HangDeadline`
    values: dict[int, Any] = field(default_factory=dict)


class Supervisor:
    def __init__(
        self, config: Config, host: Host, clock: Callable[[], float], on_loss: Callable[[Worker, str | None], Event]
    ) -> None:
        """`on_loss` is called with each lost worker, and with the reason if it failed too often to be replaced."""
        self.config, self.host, self.clock, self._on_loss = config, host, clock, on_loss
        hang, start = config.cluster.hang_seconds, config.cluster.start_seconds
        self.deadlines: dict[Role, HangDeadline] = {
            "sampler": HangDeadline(hang, start),
            "learner": HangDeadline(4 * hang, math.inf),  # nothing says how long a first round should take
            "evaluator": HangDeadline(start, start * len(config.env.each_task())),  # it plays the tasks in turn
        }
        self.living: dict[Role, dict[int, Worker]] = {role: {} for role in self.deadlines}  # by slot
        self._failures, self._hangs = Counter[str](), Counter[str]()  # by name
        self._has_worked = False  # once the run has worked on some node, a failure to start is blamed on the node
        self._requests: dict[_Request, None] = {}  # in the order in which they were made
        self._events: list[Event] = []
        self._causes_shown: set[str] = set()
        self._checked_at = self._noticed_at = clock()
        self._waiting_since = math.inf  # when the wait for enough workers began

    def spawn(self, role: Role, slot: int = 0, replicas: int = 1) -> Worker:
        worker = self.living[role][slot] = Worker(role, slot, [self.host.spawn(role) for _ in range(replicas)])
        return worker

    def start(self, worker: Worker, call: Callable[[], tuple[Sequence[Any], Then]]) -> None:
        """Wait until its actors have a place, and check their nodes. Then `call` gives the arguments for `expect`."""

        def placed(*nodes: Any) -> None:
            worker.node = nodes[0]
            try:
                for node in nodes:
                    self.host.check_node(node)
            except InputError as error:
                self.lose(worker, self._cause(worker, Failure(str(error), error)))
                return
            answers, then = call()

            def started(*values: Any) -> Event | None:
                worker.is_ready = True
                return then(*values)

            self.expect(worker, answers, started, self.config.cluster.start_seconds)

        self.expect(worker, [self.host.call(actor, "placed") for actor in worker.actors], placed, math.inf)

    def expect(self, worker: Worker, answers: Sequence[Any], then: Then, seconds: float | None = None) -> None:
        """Call `then` with the values of these handles, once they have all arrived."""
        if self.living[worker.role].get(worker.slot) is worker:  # or else an event is about to say that it is lost
            self._requests[request := _Request(worker, len(answers), then, self.clock(), seconds)] = None
            for index, answer in enumerate(answers):
                self.host.watch(answer, (request, index))

    def note_progress(self, worker: Worker) -> None:
        self._has_worked = True
        del self._failures[worker.name]

    def poll(self) -> list[Event]:
        for (request, index), value in self.host.answers(0 if self._events else _POLL_SECONDS):
            if request in self._requests:
                self._take_answer(request, index, value)
        if (now := self.clock()) - self._checked_at >= _POLL_SECONDS:
            self._checked_at = now
            for request in list(self._requests):
                if request in self._requests and self._is_overdue(request, now - request.since):
                    self._hangs[request.worker.name] += 1
                    self.lose(request.worker, f"it hung: there was no answer for {now - request.since:.0f} s")
        events, self._events = self._events, []
        return events

    def has_enough(self, samplers: int) -> bool:
        """Whether the learner and `samplers` samplers are up. After a long wait, accept the minimum or raise."""
        now, cluster, wanted = self.clock(), self.config.cluster, min(samplers, len(self.living["sampler"]))
        has_learner = any(worker.is_ready for worker in self.living["learner"].values())
        up = sum(worker.is_ready for worker in self.living["sampler"].values())
        self._waiting_since = min(self._waiting_since, now)
        is_late = (waited := now - self._waiting_since) > cluster.start_seconds
        if has_learner and (up >= wanted or (is_late and up >= cluster.min_samplers)):
            self._waiting_since = math.inf
            return True
        if is_late or min(waited, now - self._noticed_at) >= _NOTICE_SECONDS:
            self._noticed_at = now
            state = f"{up} of at least {wanted} samplers are up, and the learner {'is' if has_learner else 'is not'}"
            state += f". {self.host.shortage()}"
            if is_late:
                raise RunError(f"gave up after cluster.start_seconds ({cluster.start_seconds:g} s): {state}")
            log.warning("waiting (%.0f of %.0f s): %s", waited, cluster.start_seconds, state)
        return False

    def dismiss(self, worker: Worker) -> None:
        del self.living[worker.role][worker.slot]
        worker.is_ready = False
        self._requests = {request: None for request in self._requests if request.worker is not worker}
        for actor in worker.actors:
            self.host.kill(actor)

    def lose(self, worker: Worker, cause: str) -> None:
        self.dismiss(worker)
        if cause in self._causes_shown and "\n" in cause:
            cause = f"{cause.splitlines()[-1]} (the traceback is above)"
        self._causes_shown.add(cause)
        self._failures[worker.name] += 1
        if may_retry := self._failures[worker.name] < MAX_FAILURES:
            log.warning("warning: replacing %s: %s", worker.name, redacted(cause))
        reason = f"{worker.name} failed {MAX_FAILURES} times with no progress between. The last cause: {cause}"
        self._events.append(self._on_loss(worker, None if may_retry else reason))

    def _is_overdue(self, request: _Request, waited: float) -> bool:
        if request.seconds is not None:
            return waited > request.seconds
        return self.deadlines[request.worker.role].has_passed(waited, self._hangs[request.worker.name])

    def _take_answer(self, request: _Request, index: int, value: Any) -> None:
        if isinstance(value, Failure):
            self.lose(request.worker, self._cause(request.worker, value))
            return
        request.values[index] = value
        if len(request.values) == request.answers:
            del self._requests[request]
            if request.seconds is None:
                self.deadlines[request.worker.role].durations.append(self.clock() - request.since)
            if event := request.then(*(request.values[each] for each in range(request.answers))):
                self._events.append(event)

    def _cause(self, worker: Worker, failure: Failure) -> str:
        """Why the worker is lost. An error that its successor would only meet again is raised instead."""
        match error := failure.raised:
            case InputError() | EnvError() if self._has_worked and not worker.is_ready:  # its node is to blame
                return str(error)
            case CopyError() | FaultError() if worker.role == "evaluator":
                return str(error)
            case EnvError() if self.config.env.on_error == "restart":
                return str(error)
            case InputError():
                raise InputError(f"{worker.name} cannot start on its node: {error}") from None
            case RunError():
                raise error from None
        return failure.cause
