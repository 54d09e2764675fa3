"""Each role in an actor of its own, which is replaced if it is lost."""

import math
import time
from typing import Any

from torch import Tensor

from vmpo.config import Config
from vmpo.data.records import Piece, SampleReport, Score, TrainReport
from vmpo.data.seeds import Stream, stream
from vmpo.data.spaces import Spaces
from vmpo.envs.make import registrations_to_send
from vmpo.networks.agent import as_tensors
from vmpo.roles.coordinator import Ticket
from vmpo.runtime import events
from vmpo.runtime.host import FETCH_SECONDS, Failure, Host
from vmpo.runtime.patience import Patience
from vmpo.runtime.quorum import Quorum
from vmpo.runtime.supervisor import Supervisor, Then, Worker

_CLOSE_SECONDS = 2.0


class RemoteRuntime:
    def __init__(self, config: Config, spaces: Spaces, host: Host, samplers_at_start: int) -> None:
        self.config, self.spaces, self.host = config, spaces, host
        hang, start = config.cluster.hang_seconds, config.cluster.start_seconds
        self.supervisor = Supervisor(host, start, survive_env_errors=config.env.on_error == "restart")
        self._quorum = Quorum(config.cluster, samplers_at_start, host)
        self._sampler_patience = Patience(hang, start)
        self._learner_patience = Patience(4 * hang, math.inf)  # nothing says how long a first round should take
        self._evaluator_patience = Patience(start, start * len(config.env.each_task()))  # it plays them in turn
        self._specs = registrations_to_send(config.env)
        self._samplers: dict[int, Worker] = {}
        self._learner = Worker("the learner", None, self._learner_patience, events.LearnerLost)
        self._evaluator: Worker | None = None
        self._version = self._furthest_version = 0

    def start_learner(self, state: dict[str, Tensor] | None, version: int) -> None:
        actor = self.host.spawn("learner")
        self._learner = Worker("the learner", actor, self._learner_patience, events.LearnerLost)
        self._version = version

        def start() -> tuple[Any, Then]:
            arrays = {name: tensor.numpy() for name, tensor in state.items()} if state else None
            device, weights = self.host.call(actor, "start", self.config, self.spaces, arrays, version)
            return device, lambda device: events.LearnerReady(device, weights)

        self.supervisor.launch(self._learner, start)

    def start_samplers(self, groups: list[list[int]], start: int) -> None:
        first_env = 0
        for slot, sizes in enumerate(groups):
            self._start_sampler(slot, sizes, first_env, start, life=0)
            first_env += sum(sizes)

    def sample(self, ticket: Ticket, weights: Any) -> None:
        worker = self._samplers[ticket.slot]
        report, unrolls = self.host.call(worker.actor, "sample", ticket.group, weights if ticket.pull else None)

        def sampled(report: SampleReport) -> events.Event:
            worker.patience.progressed(worker.name)
            return events.Sampled(ticket, report, unrolls)

        self.supervisor.expect(worker, report, sampled)

    def load(self, pieces: list[Piece]) -> None:
        # Inside a list, a handle is left for the learner to fetch, and to find lost.
        parts = [(piece.ticket, piece.handle, slice(piece.start, piece.stop)) for piece in pieces]
        lost = self.host.call(self._learner.actor, "load", parts)
        self.supervisor.expect(self._learner, lost, events.Loaded, FETCH_SECONDS + self._learner_patience.least_seconds)

    def train(self, progress: float) -> None:
        worker = self._learner
        report, weights = self.host.call(worker.actor, "train", progress)

        def trained(report: TrainReport) -> events.Event:
            self._version += 1
            if self._version > self._furthest_version:  # training the same rounds again is no progress
                self._furthest_version = self._version
                worker.patience.progressed(worker.name)
            return events.Trained(report, weights)

        self.supervisor.expect(worker, report, trained)

    def evaluate(self, weights: Any) -> None:
        if self._evaluator is None or self._evaluator.gone:
            actor, patience = self.host.spawn("evaluator"), self._evaluator_patience
            self._evaluator = Worker("the evaluator", actor, patience, lambda: events.Evaluated(None), ready=True)
        worker = self._evaluator

        def evaluated(score: Score) -> events.Event:
            worker.patience.progressed(worker.name)
            return events.Evaluated(score)

        score = self.host.call(worker.actor, "evaluate", self.config, self.spaces, self._specs, weights)
        self.supervisor.expect(worker, score, evaluated)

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
        samplers = len(self.supervisor.up) - self._learner.ready
        return self._quorum.review(happened, self._learner.ready, samplers, self.supervisor.now())

    def close(self) -> None:
        samplers, deadline = self._samplers.values(), time.monotonic() + _CLOSE_SECONDS
        for closed in [self.host.call(worker.actor, "close") for worker in samplers if worker.ready]:
            self.host.fetch(closed, max(deadline - time.monotonic(), 0))
        for worker in (*samplers, self._learner, self._evaluator):
            if worker is not None and worker.actor is not None:
                self.host.kill(worker.actor)

    def _start_sampler(self, slot: int, sizes: list[int], first_env: int, start: int, life: int) -> None:
        def replace() -> events.Event:
            self._start_sampler(slot, sizes, first_env, start, life + 1)
            return events.SamplerLost(slot)

        actor, seed = self.host.spawn("sampler"), stream(self.config.run.seed, Stream.SAMPLER, start, slot, life)
        worker = self._samplers[slot] = Worker(f"sampler {slot}", actor, self._sampler_patience, replace)
        arguments = (self.config, self.spaces, self._specs, sizes, seed, first_env)
        self.supervisor.launch(
            worker, lambda: (self.host.call(actor, "start", *arguments), lambda _: events.SamplerReady(slot))
        )
