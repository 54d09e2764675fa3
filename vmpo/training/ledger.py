"""The run's accounts: its counters, its budget, and the line of metrics for each round."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from vmpo.config import Config
from vmpo.data.records import Counters, Episodes, Piece, SampleReport, TrainReport, means
from vmpo.errors import RunError
from vmpo.roles.coordinator import Ticket

_TIMELINE_ROUNDS = 12
_FEWEST_EPISODES_TO_JUDGE = 8


def spent(config: Config, counters: Counters) -> float:
    """The share of whichever budget is further spent. A run that has reached its target needs no more of it."""
    run = config.run
    if counters.score >= run.target_return:
        return 1.0
    return max(counters.env_steps / run.total_steps, counters.seconds / run.max_seconds if run.max_seconds else 0)


def scheduled(config: Config, counters: Counters) -> float:
    """The same, of what was left of the budgets when the schedules last started."""
    run, (steps, seconds) = config.run, counters.schedules_from
    by_time = (counters.seconds - seconds) / (run.max_seconds - seconds) if run.max_seconds > seconds else 0
    return max((counters.env_steps - steps) / max(run.total_steps - steps, 1), by_time)


class Ledger:
    def __init__(self, config: Config, counters: Counters, clock: Callable[[], float]) -> None:
        self.config, self.counters, self._clock = config, counters, clock
        self.last_return: float | None = None
        self._origin: float | None = None  # when `counters.seconds` was 0
        self._episodes = Episodes()
        self._by_task: defaultdict[str, Episodes] = defaultdict(Episodes)
        self._unjudged: defaultdict[str, Episodes] = defaultdict(Episodes)  # by the name of the task or the env
        self._sampling_seconds = self._idle_seconds = 0.0
        self._last_result: dict[int, float] = {}  # by slot
        self._spans: list[dict[str, Any]] = []
        self._dropped = 0

    @property
    def finished(self) -> bool:
        return spent(self.config, self.counters) >= 1

    def start_clock(self) -> None:
        """Time counts from the first sampling, so that starting a cluster is not charged to the run."""
        if self._origin is None:
            self._origin = self._clock() - self.counters.seconds

    def sampled(self, ticket: Ticket, report: SampleReport) -> None:
        self._episodes.add(report.episodes)
        for name, own in report.by_task.items():
            self._by_task[name].add(own)
        self._sampling_seconds += report.seconds
        now = self._now()
        self._idle_seconds += max(now - report.seconds - self._last_result.get(ticket.slot, now), 0)
        self._last_result[ticket.slot] = now
        self._span(f"sampler {ticket.slot}", ticket.version, report.seconds)

    def rewind(self, saved: Counters) -> None:
        """Go back to a checkpoint's place in the budget. The time that was lost stays spent."""
        self.counters.round, self.counters.env_steps = saved.round, saved.env_steps
        self.counters.progress = saved.progress

    def close_round(
        self, report: TrainReport, pieces: list[Piece], dropped: int, alive: int
    ) -> tuple[dict[str, float], list[dict[str, Any]]]:
        """The round's line, and who worked when. `dropped` is the total since this process began."""
        counters, episodes = self.counters, self._episodes
        self._span("learner", counters.round, report.seconds)
        lags: Counter[int] = Counter()
        for piece in pieces:
            lags[counters.round - piece.version] += piece.size
        elapsed = self._now() - counters.seconds
        counters.round += 1
        counters.env_steps += report.steps
        counters.seconds += elapsed
        counters.progress = min(1.0, max(counters.progress, scheduled(self.config, counters)))
        counters.faults += episodes.faults
        counters.fallbacks += episodes.fallbacks
        counters.dropped += dropped - self._dropped

        line = {
            "round": counters.round,
            "env_steps": counters.env_steps,
            "seconds": counters.seconds,
            "unix_time": time.time(),
            "speed/steps_per_second": report.steps / elapsed,
            "episode/count": episodes.finished,
            "env/faults": counters.faults,
            "physics/fallbacks": counters.fallbacks,
            "sync/lag_mean": sum(lag * count for lag, count in lags.items()) / lags.total(),
            "sync/lag_max": max(lags),
            **{f"sync/unrolls_at_lag_{lag}": count for lag, count in sorted(lags.items())},
            "sync/dropped": counters.dropped,
            "samplers/alive": alive,
            "samplers/restarts": counters.sampler_restarts,
            "learner/restarts": counters.learner_restarts,
            "time/sampler_work": self._sampling_seconds / max(alive, 1),
            "time/sampler_wait": self._idle_seconds / max(alive, 1),
            "time/learner_work": report.seconds,
            "time/learner_wait": max(elapsed - report.seconds, 0),
            **report.metrics,
        }
        if episodes.finished:
            line["episode/return"] = self.last_return = episodes.return_sum / episodes.finished
            line["episode/length"] = episodes.length_sum / episodes.finished
        if "reward" in report.outliers:  # no policy is the best for one wild reward
            self.last_return = None
        line |= {
            f"episode/return/{name}": own.return_sum / own.finished
            for name, own in self._by_task.items()
            if own.finished
        }
        line |= {f"info/{key}": mean for key, mean in means(episodes.info).items()}
        for name, own in self._by_task.items():
            line |= {f"info/{key}/{name}": mean for key, mean in means(own.info).items()}
        for name, own in (self._by_task if self.config.env.tasks else {self.config.env.id: episodes}).items():
            self._unjudged[name].add(own)
        spans, self._spans = self._spans, []
        self._episodes, self._by_task, self._dropped = Episodes(), defaultdict(Episodes), dropped
        self._sampling_seconds = self._idle_seconds = 0.0
        return line, spans

    def require_sound_episodes(self) -> None:
        """Stop if most of any one task's episodes fault. Rounds in which few end are judged together."""
        env = self.config.env
        envs = min(env.num_envs, self.config.batch.round_unrolls) / max(len(env.tasks), 1)
        for name, episodes in list(self._unjudged.items()):
            ended = episodes.finished + episodes.shortened + episodes.faults
            if ended < max(_FEWEST_EPISODES_TO_JUDGE, envs / 2):
                continue
            del self._unjudged[name]
            if episodes.faults > ended / 2:
                raise RunError(
                    f"most episodes fault: {episodes.faults} of the last {ended} in {name} ended with "
                    "a non-finite observation or reward (NaN or infinity), or with a diverged simulation"
                )

    def _now(self) -> float:
        assert self._origin is not None
        return self._clock() - self._origin

    def _span(self, who: str, version: int, seconds: float) -> None:
        if self.counters.round < _TIMELINE_ROUNDS:
            end = self._now()
            self._spans.append({"who": who, "version": version, "start": end - seconds, "end": end})
