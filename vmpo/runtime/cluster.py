"""The roles on Ray."""

import logging
import math
from contextlib import suppress
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayError
from torch import Tensor

from vmpo.config import Config
from vmpo.envs.make import registration_to_send
from vmpo.errors import RunError
from vmpo.records import Piece, SampleReport, Score, TrainReport
from vmpo.roles.coordinator import Ticket
from vmpo.runtime import actors, events, nodes
from vmpo.runtime.connection import is_private
from vmpo.runtime.patience import Patience
from vmpo.runtime.placement import Placement
from vmpo.runtime.supervisor import Supervisor, Then, Worker
from vmpo.seeds import Stream, stream
from vmpo.spaces import Spaces

_NOTICE_SECONDS = 20.0
_CLOSE_SECONDS = 2.0
log = logging.getLogger(__name__)


def _remote(role: type, **options: Any) -> Any:
    options["enable_task_events"] = False  # a record of every call, for Ray's dashboard, slows the driver
    return ray.remote(**options)(role)


class RayRuntime:
    """A handle is an object reference. The driver owns them all, so none dies with the actor that made it."""

    def __init__(self, config: Config, spaces: Spaces, placement: Placement) -> None:
        self.config, self.spaces, self.placement = config, spaces, placement
        hang, start = config.cluster.hang_seconds, config.cluster.start_seconds
        self.supervisor = Supervisor(start, survive_env_errors=config.env.on_error == "restart")
        if not is_private():
            nodes.check_present_nodes(self.supervisor.driver)
        self._sampler_patience = Patience(hang, start)
        self._learner_patience = Patience(4 * hang, math.inf)  # nothing says how long a first round should take
        self._evaluator_patience = Patience(start, start)
        self._env = registration_to_send(config.env.id)
        self._samplers: dict[int, Worker] = {}
        self._learner = Worker("the learner", None, self._learner_patience, events.LearnerLost)
        self._evaluator: Worker | None = None
        self._version = self._furthest_version = 0
        self._held: list[events.Event] | None = []  # None once enough roles have started
        self._last_whole = self._last_notice = self.supervisor.now()

    def start_learner(self, state: dict[str, Tensor] | None, version: int) -> None:
        actor = _remote(actors.Learner, concurrency_groups={"load": 1}, **self.placement.learner).remote()
        self._learner = Worker("the learner", actor, self._learner_patience, events.LearnerLost)
        self._version = version

        def start() -> tuple[ray.ObjectRef, Then]:
            arrays = {name: tensor.numpy() for name, tensor in state.items()} if state else None
            device, weights = actor.start.remote(self.config, self.spaces, arrays, version)
            return device, lambda device: events.LearnerReady(device, weights)

        self.supervisor.launch(self._learner, start)

    def start_samplers(self, groups: list[list[int]], start: int) -> None:
        sampler_class = _remote(actors.Sampler, **self.placement.sampler)

        def launch(slot: int, life: int) -> None:
            def replace() -> events.Event:
                launch(slot, life + 1)
                return events.SamplerLost(slot)

            actor, seed = (
                sampler_class.remote(),
                stream(self.config.run.seed, Stream.SAMPLER, start, slot, life),
            )
            worker = self._samplers[slot] = Worker(f"sampler {slot}", actor, self._sampler_patience, replace)
            arguments = (self.config, self.spaces, self._env, groups[slot], seed)
            self.supervisor.launch(
                worker, lambda: (actor.start.remote(*arguments), lambda _: events.SamplerReady(slot))
            )

        for slot in range(len(groups)):
            launch(slot, 0)

    def sample(self, ticket: Ticket, weights: Any) -> None:
        worker = self._samplers[ticket.slot]
        if not worker.ready:  # lost a moment ago, as an event is about to say
            return
        report, unrolls = worker.actor.sample.remote(ticket.group, weights if ticket.pull else None)

        def sampled(report: SampleReport) -> events.Event:
            worker.patience.progressed(worker.name)
            return events.Sampled(ticket, report, unrolls)

        self.supervisor.expect(worker, report, sampled)

    def load(self, pieces: list[Piece]) -> None:
        # Inside a list, a reference is left for the learner to fetch, and to find lost.
        parts = [(piece.ticket, piece.handle, slice(piece.start, piece.stop)) for piece in pieces]
        deadline = actors.FETCH_SECONDS + self._learner_patience.least_seconds
        self.supervisor.expect(self._learner, self._learner.actor.load.remote(parts), events.Loaded, deadline)

    def train(self, progress: float) -> None:
        worker = self._learner
        report, weights = worker.actor.train.remote(progress)

        def trained(report: TrainReport) -> events.Event:
            self._version += 1
            if self._version > self._furthest_version:  # training the same rounds again is no progress
                self._furthest_version = self._version
                worker.patience.progressed(worker.name)
            return events.Trained(report, weights)

        self.supervisor.expect(worker, report, trained)

    def evaluate(self, weights: Any) -> None:
        if self._evaluator is None or self._evaluator.gone:
            actor = _remote(actors.Evaluator, **self.placement.evaluator).remote()
            patience = self._evaluator_patience
            self._evaluator = Worker("the evaluator", actor, patience, lambda: events.Evaluated(None), ready=True)
        worker = self._evaluator

        def evaluated(score: Score) -> events.Event:
            worker.patience.progressed(worker.name)
            return events.Evaluated(score)

        score = worker.actor.evaluate.remote(self.config, self.spaces, self._env, weights)
        self.supervisor.expect(worker, score, evaluated)

    def learner_state(self) -> dict[str, Tensor] | None:
        if not self._learner.ready:
            return None
        try:
            answer = self._learner.actor.state.remote()
            return actors.as_tensors(ray.get(answer, timeout=self._learner_patience.least_seconds))
        except RayError as error:
            self.supervisor.lose(self._learner, f"it did not hand over its state ({type(error).__name__})")
            return None

    def wait(self) -> list[events.Event]:
        happened = self.supervisor.poll()
        needed = 1 if self._held is None else self.placement.samplers_at_start
        whole = self._learner.ready and self._has_samplers(needed)
        if whole:
            self._last_whole = self._last_notice = self.supervisor.now()
        else:
            self._report_waiting(needed)
        if self._held is None:
            return happened
        # The samplers begin together, so that a seed gives the same rounds whichever starts first.
        self._held += [each for each in happened if isinstance(each, events.SamplerReady | events.SamplerLost)]
        happened = [each for each in happened if each not in self._held]
        if whole:
            happened, self._held = happened + self._held, None
        return happened

    def close(self) -> None:
        samplers = list(self._samplers.values())
        with suppress(RayError):
            if closing := [worker.actor.close.remote() for worker in samplers if worker.ready]:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
            for worker in (*samplers, self._learner, self._evaluator):
                if worker is not None and worker.actor is not None:
                    ray.kill(worker.actor)

    def _has_samplers(self, needed: int) -> bool:
        ready = (worker for worker in self._samplers.values() if worker.ready)
        return len(list(islice(ready, needed))) == needed

    def _report_waiting(self, needed: int) -> None:
        now, cluster = self.supervisor.now(), self.config.cluster
        waited = now - self._last_whole
        if now - self._last_notice < _NOTICE_SECONDS and waited <= cluster.start_seconds:
            return
        self._last_notice = now
        ready = sum(worker.ready for worker in self._samplers.values())
        learner = "is" if self._learner.ready else "is not"
        state = f"{ready} of at least {needed} samplers are up, and the learner {learner}. {self.placement.shortage()}"
        if waited <= cluster.start_seconds:
            log.warning("waiting (%.0f of %.0f s): %s", waited, cluster.start_seconds, state)
        elif self._learner.ready and ready >= cluster.min_samplers:
            self.placement.samplers_at_start = ready
        else:
            raise RunError(f"gave up after cluster.start_seconds ({cluster.start_seconds:g} s): {state}")
