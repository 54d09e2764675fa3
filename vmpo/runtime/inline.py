"""Every role in this process, one call at a time: for a debugger, or a machine without Ray."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from torch import Tensor

from vmpo.config import Config
from vmpo.data.records import Piece, Weights
from vmpo.data.seeds import Stream, stream
from vmpo.data.spaces import Spaces
from vmpo.errors import CopyError, FaultError
from vmpo.learning.device import learner_threads
from vmpo.networks.agent import CPU
from vmpo.networks.modes import own_threads
from vmpo.redaction import redacted
from vmpo.roles.coordinator import Ticket
from vmpo.roles.evaluator import Evaluator
from vmpo.roles.learner import Learner
from vmpo.roles.sampler import Sampler
from vmpo.runtime import events
from vmpo.system.cpus import usable_cores
from vmpo.system.memory import keep_freed_memory

_ENVS_A_THREAD = 400  # of a group. With fewer, waking the threads takes much of what they save
log = logging.getLogger(__name__)


class InlineRuntime:
    """Calls run in the order they were asked for. A handle is the data itself."""

    has_begun = True

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config, self.spaces = config, spaces
        self.samplers: list[Sampler] = []
        self._ready: list[events.Event] = []
        self._calls: deque[tuple[int, Callable[[], events.Event]]] = deque()  # each call, with its thread count
        self._learner_threads, self._sampler_threads = learner_threads(config), 1
        keep_freed_memory()

    def start_learner(self, state: dict[str, Tensor] | None, version: int) -> None:
        with own_threads(self._learner_threads):
            self.learner = Learner(self.config, self.spaces, state, version)
        self._ready.append(events.LearnerReady([self.learner.device_name], self.learner.weights()))

    def start_samplers(self, groups: list[list[int]], start: int, progress: float) -> None:
        """The roles take turns, so the physics has every core. A large group's policy has them too, or the GPU."""
        useful, threads = max(max(map(max, groups)) // _ENVS_A_THREAD, 1), usable_cores()
        device = self.learner.device if useful > 1 else CPU
        self._sampler_threads = min(useful, threads) if device == CPU else 1  # idle ones spin, and slow the physics
        for slot, sizes in enumerate(groups):
            seed = stream(self.config.run.seed, Stream.SAMPLER, start, slot, 0)
            first_env = sum(map(sum, groups[:slot]))
            self.samplers.append(Sampler(self.config, self.spaces, sizes, seed, first_env, progress, threads, device))
            self._ready.append(events.SamplerReady(slot))

    def sample(self, ticket: Ticket, weights: Any, progress: float) -> None:
        def call() -> events.Event:
            if not self.samplers:  # they were closed after this call was queued
                return events.SamplerLost(ticket.slot)
            sampler = self.samplers[ticket.slot]
            sampler.progress = progress
            if ticket.pull:
                sampler.pull(weights)
            return events.Sampled(ticket, *sampler.sample(ticket.group))

        self._calls.append((self._sampler_threads, call))

    def load(self, pieces: list[Piece]) -> None:
        self.learner.load([(piece.handle, slice(piece.start, piece.stop)) for piece in pieces])
        self._ready.append(events.Loaded(frozenset()))

    def train(self, progress: float) -> None:
        learner = self.learner
        self._calls.append((self._learner_threads, lambda: events.Trained(learner.train(progress), learner.weights())))

    def evaluate(self, weights: Weights) -> None:
        def call() -> events.Event:
            try:
                return events.Evaluated(Evaluator(self.config, self.spaces).evaluate(weights))
            except CopyError as error:
                cause = f"its env cannot be made: {(error.__cause__ or error)!r}"
            except FaultError as error:
                cause = str(error)
            log.warning("warning: skipping an evaluation, since %s", redacted(cause))
            return events.Evaluated(None)

        self._calls.append((1, call))

    def copy_state(self, tag: Any) -> None:
        self._ready.append(events.StateCopied(tag, self.learner.state()))

    def learner_state(self) -> dict[str, Tensor] | None:
        return self.learner.state()

    def wait(self) -> list[events.Event]:
        if self._ready:
            ready, self._ready = self._ready, []
            return ready
        threads, call = self._calls.popleft()
        with own_threads(threads):
            return [call()]

    def close_samplers(self) -> None:
        while self.samplers:
            self.samplers.pop().close()

    def close(self) -> None:
        self.close_samplers()
