"""Each role in an actor of its own, which is replaced if it is lost."""

import logging
import math
import sys
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from vmpo.config import Config
from vmpo.data.partition import cut_off, divide
from vmpo.data.records import Piece, SampleReport, Score, TrainReport
from vmpo.data.seeds import Stream, stream
from vmpo.data.spaces import Spaces
from vmpo.errors import RunError, Stopped
from vmpo.networks.agent import as_tensors
from vmpo.roles.coordinator import Ticket
from vmpo.runtime import definitions, events
from vmpo.runtime.host import FETCH_SECONDS, Failure, Host
from vmpo.runtime.patience import Patience
from vmpo.runtime.quorum import Quorum
from vmpo.runtime.supervisor import Supervisor, Then, Worker

_TICKETS_A_SECOND = 250  # each costs the driver about a millisecond
log = logging.getLogger(__name__)


def groups_to_keep_up(samplers: int, group_seconds: float) -> int:
    """How many groups a ticket needs, for so many samplers to leave the driver time to spare."""
    return max(int(samplers / _TICKETS_A_SECOND / group_seconds), 1)


class RemoteRuntime:
    def __init__(self, config: Config, spaces: Spaces, host: Host, samplers_at_start: int) -> None:
        self.config, self.spaces, self.host = config, spaces, host
        hang, start = config.cluster.hang_seconds, config.cluster.start_seconds
        self.supervisor = Supervisor(host, start, survive_env_errors=config.env.on_error == "restart")
        self._quorum = Quorum(config.cluster, samplers_at_start, host)
        self._sampler_patience = Patience(hang, start)
        self._learner_patience = Patience(4 * hang, math.inf)  # nothing says how long a first round should take
        self._evaluator_patience = Patience(start, start * len(config.env.each_task()))  # it plays them in turn
        self._for_envs, self._for_learner = definitions.for_envs(config), definitions.for_learner(config)
        self._samplers: dict[int, Worker] = {}
        self._tasks: dict[int, set[int]] = {}  # those of each slot that is neither retired nor closed
        self._score: Any = None  # a handle to the newest evaluation's
        self._learner = Worker("the learner", [], self._learner_patience, events.LearnerLost)
        self._evaluator: Worker | None = None
        self._version = self._furthest_version = 0
        self._shares = divide(config.batch.batch_size, config.learner.replicas)
        self._group_seconds: float | None = None  # smoothed

    @property
    def groups_a_ticket(self) -> int:
        return groups_to_keep_up(len(self._tasks), self._group_seconds) if self._group_seconds else 1

    def start_learner(self, state: dict[str, Tensor] | None, version: int) -> None:
        actors = [self.host.spawn("learner") for _ in self._shares]
        self._learner = Worker("the learner", actors, self._learner_patience, events.LearnerLost)
        self._version = version

        def start() -> tuple[Sequence[Any], Then]:
            arrays = {name: tensor.numpy() for name, tensor in state.items()} if state else None
            place = self.host.call(actors[0], "rendezvous_point") if actors[1:] else None
            arguments = (self.config, self.spaces, self._for_learner, arrays, version, place)
            calls = [self.host.call(actor, "start", *arguments, rank) for rank, actor in enumerate(actors)]
            devices, weights = zip(*calls, strict=True)
            return devices, lambda devices: events.LearnerReady(devices, weights[0])

        self.supervisor.launch(self._learner, start)

    def start_samplers(self, groups: list[list[int]], start: int) -> None:
        first_env, tasks = 0, len(self.config.env.each_task())
        for slot, sizes in enumerate(groups):
            self._tasks[slot] = {(first_env + index) % tasks for index in range(min(sum(sizes), tasks))}
            self._start_sampler(slot, sizes, first_env, start, life=0)
            first_env += sum(sizes)

    def sample(self, ticket: Ticket, weights: Any) -> None:
        worker = self._samplers[ticket.slot]
        report, unrolls = self.host.call(worker.actor, "sample", ticket.groups, weights if ticket.pull else None)

        def sampled(report: SampleReport) -> events.Event:
            worker.patience.progressed(worker.name)
            self.supervisor.under_way = True
            seconds = report.seconds / len(ticket.groups)
            self._group_seconds = 0.9 * (self._group_seconds or seconds) + 0.1 * seconds
            return events.Sampled(ticket, report, unrolls)

        self.supervisor.expect(worker, report, sampled)

    def load(self, pieces: list[Piece]) -> None:
        worker, queue, answers = self._learner, deque(pieces), []
        for actor, share in zip(worker.actors, self._shares, strict=True):
            own = cut_off(queue, share * self.config.batch.t_target)
            # Inside a list, a handle is left for the learner to fetch, and to find lost.
            parts = [(piece.ticket, piece.handle, slice(piece.start, piece.stop)) for piece in own]
            answers.append(self.host.call(actor, "load", parts))

        def loaded(lost: list[frozenset[int]]) -> events.Event:
            for actor, own in zip(worker.actors, lost, strict=True):
                if any(lost) and not own:
                    self.host.call(actor, "unload")
            return events.Loaded(frozenset().union(*lost))

        self.supervisor.expect_all(worker, answers, loaded, FETCH_SECONDS + self._learner_patience.least_seconds)

    def train(self, progress: float) -> None:
        worker = self._learner
        reports, weights = zip(*(self.host.call(actor, "train", progress) for actor in worker.actors), strict=True)

        def trained(reports: list[TrainReport]) -> events.Event:
            self._version += 1
            if self._version > self._furthest_version:  # training the same rounds again is no progress
                self._furthest_version = self._version
                worker.patience.progressed(worker.name)
            return events.Trained(reports[0], weights[0])

        self.supervisor.expect_all(worker, reports, trained)

    def evaluate(self, weights: Any) -> None:
        if self._evaluator is None or self._evaluator.gone:
            actor, patience = self.host.spawn("evaluator"), self._evaluator_patience
            lost = events.Evaluated(None)  # the trainer decides when to give up
            self._evaluator = Worker("the evaluator", [actor], patience, lambda: lost, lambda _: lost, ready=True)
        worker = self._evaluator

        def evaluated(score: Score) -> events.Event:
            worker.patience.progressed(worker.name)
            return events.Evaluated(score)

        self._score = self.host.call(worker.actor, "evaluate", self.config, self.spaces, self._for_envs, weights)
        self.supervisor.expect(worker, self._score, evaluated)

    def copy_state(self, tag: Any) -> None:
        def copied(arrays: dict[str, Any]) -> events.Event:
            return events.Copied(tag, as_tensors(arrays))

        arrays = self.host.call(self._learner.actor, "state")
        self.supervisor.expect(self._learner, arrays, copied, self._learner_patience.least_seconds)

    def learner_state(self) -> dict[str, Tensor] | None:
        if not self._learner.ready:
            return None
        arrays = self.host.fetch(self.host.call(self._learner.actor, "state"), self._learner_patience.least_seconds)
        if isinstance(arrays, Failure):
            self.supervisor.lose(self._learner, f"it did not hand over its state: {arrays.cause}")
            return None
        return as_tensors(arrays)

    def wait(self) -> list[events.Event]:
        happened = self.supervisor.poll()
        if not self._tasks:  # the samplers are closed, and only an evaluation is awaited
            return happened
        samplers = len(self.supervisor.up) - self._learner.ready
        return self._quorum.review(happened, self._learner.ready, samplers, self.supervisor.now())

    def close_samplers(self) -> None:
        """However many envs there are, each `close` has `cluster.hang_seconds`."""
        samplers = [worker for worker in self._samplers.values() if not worker.gone]
        closing = [worker for worker in samplers if worker.node is not None]
        in_flight = 2 * self._sampler_patience.slowest  # the first call waits behind an unroll
        while closing:
            calls = {worker: self.host.call(worker.actor, "close") for worker in closing}
            deadline, in_flight = time.monotonic() + self.config.cluster.hang_seconds + in_flight, 0
            closing = [
                worker
                for worker, all_closed in calls.items()
                if self.host.fetch(all_closed, max(deadline - time.monotonic(), 0)) is False
            ]
        for worker in samplers:
            self.supervisor.dismiss(worker)
        self._tasks.clear()

    def close(self) -> None:
        try:
            if not isinstance(sys.exception(), Stopped):  # a second signal waits for nothing
                self.close_samplers()
                if self._score is not None:  # an evaluation closes its envs as it ends
                    self.host.fetch(self._score, self.config.cluster.hang_seconds)
        finally:
            for worker in (*self._samplers.values(), self._learner, self._evaluator):
                if worker is not None and not worker.gone:
                    self.supervisor.dismiss(worker)

    def _retire(self, slot: int, error: RunError) -> events.Event:
        """Go on without a slot, if enough are left and every task still has an env."""
        del self._tasks[slot]
        if len(self._tasks) < (least := self.config.cluster.min_samplers):
            raise RunError(f"fewer than cluster.min_samplers ({least}) are left: {error}")
        if len(set().union(*self._tasks.values())) < len(self.config.env.each_task()):
            raise RunError(f"one of env.tasks has no env left: {error}")
        log.warning("warning: going on with %d samplers: %s", len(self._tasks), error)
        self._quorum.expect_at_most(len(self._tasks))
        node = self._samplers[slot].node
        if node is not None and all(worker.node != node for worker in self._samplers.values() if worker.ready):
            self.host.shun(node)
        return events.SamplerLost(slot)

    def _start_sampler(self, slot: int, sizes: list[int], first_env: int, start: int, life: int) -> None:
        def replace() -> events.Event:
            self._start_sampler(slot, sizes, first_env, start, life + 1)
            return events.SamplerLost(slot)

        actor, seed = self.host.spawn("sampler"), stream(self.config.run.seed, Stream.SAMPLER, start, slot, life)
        worker = Worker(f"sampler {slot}", [actor], self._sampler_patience, replace, partial(self._retire, slot))
        self._samplers[slot] = worker
        arguments = (self.config, self.spaces, self._for_envs, sizes, seed, first_env)
        self.supervisor.launch(
            worker, lambda: ([self.host.call(actor, "start", *arguments)], lambda _: events.SamplerReady(slot))
        )
