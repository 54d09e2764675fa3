"""The real coordinator on a simulated clock, with samplers, a driver, a link and a learner that only take time."""

import heapq
import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from vmpo.config import Config
from vmpo.roles.coordinator import Coordinator, Ticket, split_envs

ROUNDS, WARM_UP = 60, 10
_SPREAD = 0.02  # of a core's time for a ticket. A wide sampler waits for its slowest


class Times(NamedTuple):
    """Each in seconds."""

    step: Callable[[int], float]  # of a group of so many envs, on one core
    ticket: float  # the driver's
    further_core: float  # a wide sampler's, for each ticket
    weights: float  # to send them to one node
    loading: float  # of a round, over the link and into one array
    training: float  # of a round


class Simulation:
    def __init__(self, config: Config, times: Times, node_cores: int) -> None:
        self.config, self.times, self.node_cores = config, times, node_cores
        self.coordinator = Coordinator(split_envs(config), config.batch.round_unrolls, config.sync)
        self.now, self.busy, self.round_ends = 0.0, Counter[str](), list[float]()
        self._free_at: dict[str, float] = {}
        self._weights_at: dict[tuple[int, int], float] = {}  # by node and version
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order, self._random = count(), random.Random(0)

    def run(self) -> float:
        """The seconds of a round."""
        for slot in range(self.config.cluster.samplers):
            self.coordinator.join(slot)
        self.coordinator.publish(0)
        while len(self.round_ends) < ROUNDS:
            for ticket in self.coordinator.tickets():
                self._queue("the driver", self.times.ticket / 2, partial(self._sample, ticket))
            if self.coordinator.round_to_train():
                self._queue("updates", self.times.training, self._publish)
            if self.coordinator.round_to_load():
                self._queue("loading", self.times.loading, self.coordinator.finish_loading)
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        return (self.round_ends[-1] - self.round_ends[WARM_UP - 1]) / (ROUNDS - WARM_UP)

    def _sample(self, ticket: Ticket) -> None:
        cluster, times, start = self.config.cluster, self.times, self.now
        if ticket.pull:
            place = ticket.slot * cluster.sampler_cores // self.node_cores, ticket.version
            if place not in self._weights_at:
                self._weights_at[place] = self._queue("sending weights", times.weights, lambda: None)
            start = max(start, self._weights_at[place])
        work = self.config.batch.unroll_length * times.step(-(-ticket.size // cluster.sampler_cores))
        work *= max(self._random.gauss(1, _SPREAD) for _ in range(cluster.sampler_cores))
        work += (cluster.sampler_cores - 1) * times.further_core
        self.busy["sampling"] += work / cluster.samplers
        deliver = partial(self.coordinator.deliver, ticket.slot, None)
        self._at(start + work, partial(self._queue, "the driver", times.ticket / 2, deliver))

    def _publish(self) -> None:
        self.round_ends.append(self.now)
        self.coordinator.publish(len(self.round_ends))

    def _queue(self, who: str, seconds: float, then: Callable[[], object]) -> float:
        """Give work to something that does one thing at a time. Returns when it will be done."""
        end = self._free_at[who] = max(self._free_at.get(who, 0), self.now) + seconds
        self.busy[who] += seconds
        self._at(end, then)
        return end

    def _at(self, moment: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (moment, next(self._order), action))
