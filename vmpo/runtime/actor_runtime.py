"""The runtime in which each role is an actor of its own, and is replaced if it is lost."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from torch import Tensor

from vmpo.config import Config
from vmpo.data.partition import cut_off, divide
from vmpo.data.records import Piece, SampleReport, Score, TrainReport, Weights
from vmpo.data.seeds import Stream, stream
from vmpo.errors import RunError, Stopped
from vmpo.networks.agent import as_tensors
from vmpo.redaction import redacted
from vmpo.roles.coordinator import Ticket
from vmpo.runtime import events
from vmpo.runtime.actor_host import FETCH_SECONDS, Failure, Host
from vmpo.runtime.supervisor import Supervisor, Then, Worker

log = logging.getLogger(__name__)


class ActorRuntime:
    def __init__(self, config: Config, host: Host, clock: Callable[[], float], samplers_at_start: int) -> None:
        self.config, self.host, self.has_begun = config, host, False
        self.supervisor = Supervisor(config, host, clock, self._on_loss)
        self._samplers, self._samplers_at_start = self.supervisor.living["sampler"], samplers_at_start
        self._learner_seconds = self.supervisor.deadlines["learner"].least_seconds
        self._shares = divide(config.batch.batch_size, config.learner.replicas)
        self._lives = Counter[int]()  # how many samplers each slot has lost
        self._score: Any = None  # a handle to the newest evaluation's score
        self._version = self._furthest_version = 0

    def start_learner(self, state: dict[str, Tensor] | None, version: int) -> None:
        self._learner = worker = self.supervisor.spawn("learner", replicas=len(self._shares))
        self._version = version

        def start() -> tuple[Sequence[Any], Then]:
            arrays = {name: tensor.numpy() for name, tensor in state.items()} if state else None
            point = self.host.call(worker.actors[0], "rendezvous_point") if worker.actors[1:] else None
            calls = [self.host.call(each, "start", arrays, version, point, n) for n, each in enumerate(worker.actors)]
            devices, weights = zip(*calls, strict=True)
            return devices, lambda *devices: events.LearnerReady(list(devices), weights[0])

        self.supervisor.start(worker, start)

    def start_samplers(self, groups: list[list[int]], start: int, progress: float) -> None:
        self._groups, self._start, self._progress = groups, start, progress
        self._first_envs = list(accumulate(map(sum, groups), initial=0))
        for slot in range(len(groups)):
            self._start_sampler(slot)

    def sample(self, ticket: Ticket, weights: Any, progress: float) -> None:
        worker, self._progress, pulled = self._samplers[ticket.slot], progress, weights if ticket.pull else None
        report, unrolls = self.host.call(worker.actors[0], "sample", ticket.group, pulled, progress)

        def sampled(report: SampleReport) -> events.Event:
            self.supervisor.note_progress(worker)
            return events.Sampled(ticket, report, unrolls)

        self.supervisor.expect(worker, [report], sampled)

    def load(self, pieces: list[Piece]) -> None:
        worker, queue, answers = self._learner, deque(pieces), []
        for actor, share in zip(worker.actors, self._shares, strict=True):
            own = cut_off(queue, share * self.config.batch.t_target)
            # Ray does not resolve a handle inside a list. The learner fetches it, and so can report a lost one.
            parts = [(piece.ticket, piece.handle, slice(piece.start, piece.stop)) for piece in own]
            answers.append(self.host.call(actor, "load", parts))

        def loaded(*lost: frozenset[int]) -> events.Event:
            for actor, own in zip(worker.actors, lost, strict=True):
                if any(lost) and not own:
                    self.host.call(actor, "unload")
            return events.Loaded(frozenset().union(*lost))

        self.supervisor.expect(worker, answers, loaded, FETCH_SECONDS + self._learner_seconds)

    def train(self, progress: float) -> None:
        worker = self._learner
        reports, weights = zip(*(self.host.call(actor, "train", progress) for actor in worker.actors), strict=True)

        def trained(report: TrainReport, *_: TrainReport) -> events.Event:
            self._version += 1
            if self._version > self._furthest_version:  # training the same rounds again is no progress
                self._furthest_version = self._version
                self.supervisor.note_progress(worker)
            return events.Trained(report, weights[0])

        self.supervisor.expect(worker, reports, trained)

    def evaluate(self, weights: Weights) -> None:
        worker = self.supervisor.living["evaluator"].get(0) or self.supervisor.spawn("evaluator")
        worker.is_ready = True  # it needs no start

        def evaluated(score: Score) -> events.Event:
            self.supervisor.note_progress(worker)
            return events.Evaluated(score)

        self._score = self.host.call(worker.actors[0], "evaluate", weights)
        self.supervisor.expect(worker, [self._score], evaluated)

    def copy_state(self, tag: Any) -> None:
        def copied(arrays: dict[str, Any]) -> events.Event:
            return events.StateCopied(tag, as_tensors(arrays))

        arrays = self.host.call(self._learner.actors[0], "state")
        self.supervisor.expect(self._learner, [arrays], copied, self._learner_seconds)

    def learner_state(self) -> dict[str, Tensor] | None:
        if not self._learner.is_ready:
            return None
        arrays = self.host.fetch(self.host.call(self._learner.actors[0], "state"), self._learner_seconds)
        if isinstance(arrays, Failure):
            self.supervisor.lose(self._learner, f"it did not hand over its state: {arrays.cause}")
            return None
        return as_tensors(arrays)

    def wait(self) -> list[events.Event]:
        happened = self.supervisor.poll()
        if self._samplers:  # otherwise they are closed, and only an evaluation is awaited
            # The samplers begin together, so that a seed gives the same rounds whichever of them starts first.
            self.has_begun |= self.supervisor.has_enough(1 if self.has_begun else self._samplers_at_start)
        return happened

    def close_samplers(self) -> None:
        """Close the samplers' envs, allowing `cluster.hang_seconds` for each env's `close`."""
        clock, durations = self.supervisor.clock, self.supervisor.deadlines["sampler"].durations
        closing = [worker.actors[0] for worker in self._samplers.values() if worker.node is not None]
        unroll_seconds = 2 * max(durations, default=0)  # the first call may wait behind an unroll
        while closing:
            calls = [(actor, self.host.call(actor, "close")) for actor in closing]
            deadline, unroll_seconds = clock() + self.config.cluster.hang_seconds + unroll_seconds, 0
            closing = [actor for actor, done in calls if self.host.fetch(done, max(deadline - clock(), 0)) is False]
        for worker in list(self._samplers.values()):
            self.supervisor.dismiss(worker)

    def close(self) -> None:
        try:
            if not isinstance(sys.exception(), Stopped):  # a second signal waits for nothing
                self.close_samplers()
                if self._score is not None:  # an evaluation closes its envs as it ends
                    self.host.fetch(self._score, self.config.cluster.hang_seconds)
        finally:
            for worker in [each for workers in self.supervisor.living.values() for each in workers.values()]:
                self.supervisor.dismiss(worker)

    def _start_sampler(self, slot: int) -> None:
        worker = self.supervisor.spawn("sampler", slot)
        seed = stream(self.config.run.seed, Stream.SAMPLER, self._start, slot, self._lives[slot])
        arguments = (worker.actors[0], "start", self._groups[slot], seed, self._first_envs[slot], self._progress)
        self.supervisor.start(worker, lambda: ([self.host.call(*arguments)], lambda _: events.SamplerReady(slot)))

    def _on_loss(self, worker: Worker, reason_to_give_up: str | None) -> events.Event:
        if worker.role == "evaluator":  # the trainer decides when to give up on evaluations
            return events.Evaluated(None)
        if worker.role == "learner":
            if reason_to_give_up:
                raise RunError(reason_to_give_up)
            return events.LearnerLost()
        if reason_to_give_up:
            self._go_on_without(worker, reason_to_give_up)
        else:
            self._lives[worker.slot] += 1
            self._start_sampler(worker.slot)
        return events.SamplerLost(worker.slot)

    def _go_on_without(self, sampler: Worker, reason: str) -> None:
        """Retire the sampler's slot, if enough samplers are left and every task still has an env."""
        if len(self._samplers) < (least := self.config.cluster.min_samplers):
            raise RunError(f"fewer than cluster.min_samplers ({least}) are left: {reason}")
        tasks = len(self.config.env.each_task())
        envs = (env for slot in self._samplers for env in range(*self._first_envs[slot : slot + 2]))
        if len({env % tasks for env in envs}) < tasks:
            raise RunError(f"one of env.tasks has no env left: {reason}")
        log.warning("warning: going on with %d samplers: %s", len(self._samplers), redacted(reason))
        if sampler.node not in (None, *(other.node for other in self._samplers.values() if other.is_ready)):
            self.host.avoid(sampler.node)
