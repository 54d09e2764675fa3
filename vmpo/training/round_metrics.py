"""The metrics of the system in each round: its speed, its lag, and who worked or waited."""

import time
from collections import Counter
from collections.abc import Callable

from vmpo.data.records import Counters, TrainReport
from vmpo.roles.coordinator import Coordinator, Ticket
from vmpo.storage.metrics import Line

_TIMELINE_ROUNDS = 12


class RoundMetrics:
    def __init__(self, counters: Counters, clock: Callable[[], float]) -> None:
        self.counters, self._clock = counters, clock
        self._origin: float | None = None  # the clock's reading when `counters.seconds` was 0
        self._sampling_seconds = self._idle_seconds = 0.0
        self._last_result_at: dict[int, float] = {}  # by slot
        self._spans: list[Line] = []
        self._dropped_in_earlier_starts = counters.dropped

    def now(self) -> float:
        """Seconds of training. They count from the first call, so that starting a cluster is not charged to the run."""
        if self._origin is None:
            self._origin = self._clock() - self.counters.seconds
        return self._clock() - self._origin

    def add_result(self, ticket: Ticket, seconds: float) -> None:
        now = self.now()
        self._sampling_seconds += seconds
        self._idle_seconds += max(now - seconds - self._last_result_at.get(ticket.slot, now), 0)
        self._last_result_at[ticket.slot] = now
        self._add_span(f"sampler {ticket.slot}", ticket.version, seconds)

    def end_round(self, report: TrainReport, coordinator: Coordinator) -> tuple[Line, list[Line]]:
        """Count the round that the coordinator has in training. Returns its metrics, and its spans of the timeline."""
        counters, samplers = self.counters, max(coordinator.alive, 1)
        self._add_span("learner", counters.round, report.seconds)
        lags: Counter[int] = Counter()
        for piece in coordinator.training:
            lags[counters.round - piece.version] += piece.size
        elapsed = self.now() - counters.seconds
        counters.round += 1
        counters.env_steps += report.steps
        counters.seconds += elapsed
        counters.dropped = self._dropped_in_earlier_starts + coordinator.dropped

        line = {
            "round": counters.round,
            "env_steps": counters.env_steps,
            "seconds": counters.seconds,
            "unix_time": time.time(),
            "speed/steps_per_second": report.steps / elapsed,
            "sync/lag_mean": sum(lag * count for lag, count in lags.items()) / lags.total(),
            "sync/lag_max": max(lags),
            **{f"sync/unrolls_at_lag_{lag}": count for lag, count in sorted(lags.items())},
            "sync/dropped": counters.dropped,
            "samplers/alive": coordinator.alive,
            "samplers/restarts": counters.sampler_restarts,
            "learner/restarts": counters.learner_restarts,
            "time/sampler_work": self._sampling_seconds / samplers,
            "time/sampler_wait": self._idle_seconds / samplers,
            "time/learner_work": report.seconds,
            "time/learner_wait": max(elapsed - report.seconds, 0),
        }
        spans, self._spans = self._spans, []
        self._sampling_seconds = self._idle_seconds = 0.0
        return line, spans

    def _add_span(self, who: str, version: int, seconds: float) -> None:
        if self.counters.round < _TIMELINE_ROUNDS:
            end = self.now()
            self._spans.append({"who": who, "version": version, "start": end - seconds, "end": end})
