"""The run's accounts: its counters, its budget, and the line of metrics for each round."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from vmpo.config import Config
from vmpo.data.info import info_means, info_shares, with_successes
from vmpo.data.records import Counters, Endings, Episodes, Piece, SampleReport, TrainReport
from vmpo.errors import BY_A_FAULT, RunError
from vmpo.roles.coordinator import Ticket
from vmpo.training.cohorts import Cohorts

_TIMELINE_ROUNDS = 12
_FEWEST_EPISODES_TO_JUDGE = 8
_FIRST_EPISODES = 32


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
        self._endings = Endings()
        self._unjudged: defaultdict[int, Endings] = defaultdict(Endings)  # by task
        fewest = min(config.env.num_envs, _FIRST_EPISODES)
        self._cohorts: dict[int | None, Cohorts] = {None: Cohorts(None, fewest)}  # of all tasks, and of each
        for task in range(len(config.env.tasks)):
            self._cohorts[task] = Cohorts(task, math.ceil(fewest / len(config.env.tasks)))
        self._last_wild_round = 0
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
        for task, endings in report.endings.items():
            self._endings.add(endings)
            self._unjudged[task].add(endings)
        for cohorts in self._cohorts.values():
            cohorts.add(ticket.slot, report)
        for episodes in report.episodes.values():
            if episodes.info:
                self.counters.success_keys = with_successes(self.counters.success_keys, episodes.info)
        self._sampling_seconds += report.seconds
        now = self._now()
        self._idle_seconds += max(now - report.seconds - self._last_result.get(ticket.slot, now), 0)
        self._last_result[ticket.slot] = now
        self._span(f"sampler {ticket.slot}", ticket.version, report.seconds)

    def lost(self, slot: int) -> None:
        for cohorts in self._cohorts.values():
            cohorts.forget(slot)

    def rewind(self, saved: Counters) -> None:
        """Go back to a checkpoint's place in the budget. The time that was lost stays spent."""
        self.counters.round, self.counters.env_steps = saved.round, saved.env_steps
        self.counters.progress = saved.progress

    def close_round(
        self, report: TrainReport, pieces: list[Piece], dropped: int, alive: int
    ) -> tuple[dict[str, float], list[dict[str, Any]]]:
        """The round's line, and who worked when. `dropped` is the total since this process began."""
        counters, endings = self.counters, self._endings
        self._span("learner", counters.round, report.seconds)
        lags: Counter[int] = Counter()
        for piece in pieces:
            lags[counters.round - piece.version] += piece.size
        elapsed = self._now() - counters.seconds
        counters.round += 1
        counters.env_steps += report.steps
        counters.seconds += elapsed
        counters.progress = min(1.0, max(counters.progress, scheduled(self.config, counters)))
        counters.episodes += endings.finished
        counters.faults += endings.faults
        counters.fallbacks += endings.fallbacks
        counters.dropped += dropped - self._dropped

        line = {
            "round": counters.round,
            "env_steps": counters.env_steps,
            "seconds": counters.seconds,
            "unix_time": time.time(),
            "speed/steps_per_second": report.steps / elapsed,
            "episode/ended": endings.finished,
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
        if "reward" in report.outliers:
            self._last_wild_round = counters.round
        line |= self._log_episodes()
        spans, self._spans = self._spans, []
        self._endings, self._dropped = Endings(), dropped
        self._sampling_seconds = self._idle_seconds = 0.0
        return line, spans

    def require_sound_episodes(self) -> None:
        """Stop if most of any one task's episodes fault. Rounds in which few end are judged together."""
        env = self.config.env
        envs = min(env.num_envs, self.config.batch.round_unrolls) / max(len(env.tasks), 1)
        for task, endings in list(self._unjudged.items()):
            ended = endings.finished + endings.shortened + endings.faults
            if ended < max(_FEWEST_EPISODES_TO_JUDGE, envs / 2):
                continue
            del self._unjudged[task]
            if endings.faults > ended / 2:
                name = env.task_names[task] if env.tasks else env.id
                raise RunError(
                    f"most episodes fault: {endings.faults} of the last {ended} in {name} ended {BY_A_FAULT}"
                )

    def _log_episodes(self) -> dict[str, float]:
        """The metrics of the cohorts that are now complete."""
        episodes, oldest = self._cohorts[None].take_complete()
        line = {"episode/count": episodes.count, **self._means(episodes)}
        self.counters.logged_episodes += episodes.count
        if episodes.count:
            line["episode/length"] = episodes.length_sum / episodes.count
            # No policy is the best for one wild reward.
            self.last_return = None if oldest < self._last_wild_round else line["episode/return"]
        for task, name in enumerate(self.config.env.task_names):
            line |= {f"{key}/{name}": mean for key, mean in self._means(self._cohorts[task].take_complete()[0]).items()}
        return line

    def _means(self, episodes: Episodes) -> dict[str, float]:
        if not episodes.count:
            return {}
        means = info_means(episodes.info, episodes.count, self.counters.success_keys)
        return {
            "episode/return": episodes.return_sum / episodes.count,
            **{f"info/{key}": mean for key, mean in means.items()},
            **{f"info_share/{key}": share for key, share in info_shares(episodes.info, episodes.count).items()},
        }

    def _now(self) -> float:
        assert self._origin is not None
        return self._clock() - self._origin

    def _span(self, who: str, version: int, seconds: float) -> None:
        if self.counters.round < _TIMELINE_ROUNDS:
            end = self._now()
            self._spans.append({"who": who, "version": version, "start": end - seconds, "end": end})
