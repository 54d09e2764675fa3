"""The one training loop, for sync and async and for both backends."""

import logging
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from vmpo.config import Config
from vmpo.data.records import Counters, TrainReport
from vmpo.data.spaces import Spaces
from vmpo.errors import RunError, SaveError, Stopped
from vmpo.roles.coordinator import Coordinator, split_envs
from vmpo.runtime import events
from vmpo.runtime.interface import Runtime
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.folder import PinnedFolder
from vmpo.storage.metrics import Line, MetricsLog, last_round
from vmpo.training.bottleneck import Bottleneck
from vmpo.training.budget import schedule_progress, share_spent
from vmpo.training.checkpointer import Checkpointer
from vmpo.training.episode_metrics import EpisodeMetrics
from vmpo.training.evaluations import Evaluations, lacks_final_score
from vmpo.training.progress_bar import ProgressBar
from vmpo.training.round_metrics import RoundMetrics

OnRound = Callable[[dict[str, float]], object]
log = logging.getLogger(__name__)


class Start(NamedTuple):
    """The inputs to one start of a run, whether it is new or resumed."""

    config: Config
    spaces: Spaces
    env_digest: str
    resumed: Checkpoint | None = None
    initial_state: dict[str, Tensor] | None = None  # the learner's, if `run.init_from` gives it
    number: int = 1  # how many starts the run has had, with this one


class Trainer:
    def __init__(
        self,
        start: Start,
        runtime: Runtime,
        progress: ProgressBar,
        clock: Callable[[], float],
        on_round: OnRound | None = None,
    ) -> None:
        self.start, self.runtime, self.progress, self.on_round = start, runtime, progress, on_round
        self.config = config = start.config
        self.counters = replace(start.resumed.counters) if start.resumed else Counters()
        self.folder = PinnedFolder(config.run.dir)
        self.coordinator = Coordinator(split_envs(config), config.batch.round_unrolls, config.sync)
        self.rounds, self.episodes = RoundMetrics(self.counters, clock), EpisodeMetrics(config, self.counters)
        self.metrics = MetricsLog(self.folder.path, config, start.number)
        self.checkpointer = Checkpointer(config, self.folder, start.env_digest, start.resumed)
        self.evaluations = Evaluations(config, runtime, self.checkpointer, self.metrics)
        self._weights: Any = None  # a handle to the newest weights
        self._new_score: Line = {}  # `on_round` and the progress bar get it with the next round's metrics
        self._spent = 0.0  # the share of the budget, as of the last round
        self._stopped_by_caller = False
        self._outliers_reported: set[str] = set()
        self._bottleneck = Bottleneck(config)

    def run(self, stop_requested: Callable[[], bool]) -> None:
        """Train until the budget is spent or a stop is requested, and save."""
        try:
            if self._is_finished:
                self.metrics.rewind(self.counters.round)
            else:
                self._train(stop_requested)
            last, may_go_on = self.checkpointer.written, not (self._stopped_by_caller or stop_requested())
            if last and may_go_on and lacks_final_score(self.config, self.folder.path, last.counters):
                self.evaluations.finish(last, stop_requested)
        except RunError as error:
            self._save_after_failure(error)
            raise
        finally:
            self.checkpointer.close()
        if self.on_round and not (self._stopped_by_caller or stop_requested()):
            self.on_round(last_round(self.folder.path))  # only now does the last round have its score

    @property
    def _is_finished(self) -> bool:
        """The budget is spent, and a checkpoint on the disk says so."""
        written = self.checkpointer.written
        return written is not None and share_spent(self.config, written.counters) >= 1

    @property
    def _is_over(self) -> bool:
        return self._is_finished or self._stopped_by_caller

    def _train(self, stop_requested: Callable[[], bool]) -> None:
        self._start_learner()
        self.runtime.start_samplers(self.coordinator.groups, self.start.number, self._spent)
        while not self._is_over and (self.coordinator.training or not stop_requested()):
            self._feed_samplers()
            self._feed_learner()
            for event in self.runtime.wait():
                if not self._is_over or isinstance(event, events.Evaluated):
                    self._handle(event)
            self.checkpointer.check()
        self._save_now()
        if self._is_finished:
            self.episodes.warn_of_missing_returns(self.folder.path)

    def _feed_samplers(self) -> None:
        for ticket in self.coordinator.tickets() if self.runtime.has_begun else ():
            self.rounds.now()  # the first call starts the run's clock
            self.runtime.sample(ticket, self._weights, self._spent)

    def _feed_learner(self) -> None:
        if self.coordinator.round_to_train():
            self.runtime.train(self.counters.progress)
        if pieces := self.coordinator.round_to_load():
            self.runtime.load(pieces)

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.Sampled(ticket, report, unrolls):
                self.coordinator.deliver(ticket.slot, unrolls)
                self.rounds.add_result(ticket, report.seconds)
                self.episodes.add(ticket.slot, report)
            case events.Loaded(lost):
                self.coordinator.finish_loading(lost)
            case events.Trained(report, weights):
                self._weights = weights
                self._end_round(report)
            case events.StateCopied((counters, training_return), state):
                self.checkpointer.save(checkpoint := self._as_checkpoint(counters, state), training_return)
                if self.evaluations.is_due(counters.env_steps):
                    self.evaluations.start(checkpoint)
            case events.Evaluated(score):
                self._new_score |= self.evaluations.end(score)
            case events.SamplerReady(slot):
                self.coordinator.join(slot)
            case events.SamplerLost(slot):
                # A successor that is lost before it joins belongs to the same restart.
                self.counters.sampler_restarts += self.coordinator.leave(slot)
                self.episodes.forget(slot)
            case events.LearnerReady(devices, weights):
                self._weights = weights
                self.coordinator.publish(self.counters.round)
                learner = f"{len(devices)} replicas of the learner" if devices[1:] else "learner"
                self.progress.say(f"{learner} on {', '.join(dict.fromkeys(devices))}, from round {self.counters.round}")
                self._save_now()
            case events.LearnerLost():
                self.coordinator.lose_learner()
                self.counters.learner_restarts += 1
                self._start_learner()

    def _start_learner(self) -> None:
        """Start the learner from the newest checkpoint. Later rounds are trained again; their time still counts."""
        self.checkpointer.wait()
        newest, counters = self.checkpointer.written, self.counters
        saved = newest.counters if newest else Counters()
        counters.round, counters.env_steps, counters.progress = saved.round, saved.env_steps, saved.progress
        self._spent = min(1.0, share_spent(self.config, counters))
        self.metrics.rewind(saved.round)
        self.runtime.start_learner(newest.learner if newest else self.start.initial_state, saved.round)

    def _end_round(self, report: TrainReport) -> None:
        counters, score, self._new_score = self.counters, self._new_score, {}
        line, spans = self.rounds.end_round(report, self.coordinator)
        line |= self.episodes.end_round("reward" in report.outliers) | report.metrics
        counters.progress = min(1.0, max(counters.progress, schedule_progress(self.config, counters)))
        self._spent = min(1.0, spent := share_spent(self.config, counters))
        self.coordinator.publish(counters.round)
        if spent < 1:
            self._feed_samplers()  # first, so that they do not wait for the disk

        for kind in report.outliers.keys() - self._outliers_reported:
            log.warning("warning: in round %d %s. This is said once", counters.round, report.outliers[kind])
            self._outliers_reported.add(kind)
        self.folder.require_in_place()
        self.metrics.add(line)
        self.metrics.add_to_timeline(spans)
        self.progress.show(score | line, spent)
        if limit := self._bottleneck.add(line):
            self.progress.say(limit)
        if spent >= 1:
            self._save_now()
        self.episodes.require_few_faults()
        if spent < 1:
            self._save_and_evaluate_if_due()
            self._call_on_round(score | line)
            # A target ends the run with the next round, so that the caller has seen the score that reached it.
            counters.score = score.get("eval/return", counters.score)

    def _save_and_evaluate_if_due(self) -> None:
        """The weights that are evaluated are always saved. The next round does not wait for either."""
        checkpointer, steps, latest = self.checkpointer, self.counters.env_steps, self.checkpointer.latest
        needs_snapshot = checkpointer.snapshot_due(steps, latest) or checkpointer.curve_point_due(self.counters, latest)
        if needs_snapshot and not checkpointer.has_room():
            checkpointer.wait()  # a slow disk may put off any other save, but not this one
        if (needs_snapshot or checkpointer.is_due() or self.evaluations.is_due(steps)) and checkpointer.has_room():
            self.runtime.copy_state((replace(self.counters), self.episodes.last_return))

    def _call_on_round(self, line: Line) -> None:
        try:
            answer = self.on_round(line) if self.on_round else None
        except BaseException as error:  # Ray Tune ends a trial with SystemExit
            if not isinstance(error, Stopped):
                self._save_now()
            raise
        self._stopped_by_caller = answer is True or answer is np.True_  # and not whatever a logger happens to return

    def _as_checkpoint(self, counters: Counters, state: dict[str, Tensor]) -> Checkpoint:
        return Checkpoint(self.config, self.start.spaces, counters, state, env_digest=self.start.env_digest)

    def _save_now(self) -> None:
        """Save and wait. If the learner is lost or in mid-round, save the last state that it handed over."""
        latest = self.checkpointer.latest
        is_newer = latest is None or latest.counters.round < self.counters.round
        is_idle = self.coordinator.version is not None and not self.coordinator.training
        if is_newer and is_idle and (state := self.runtime.learner_state()):
            self.checkpointer.save(self._as_checkpoint(replace(self.counters), state), self.episodes.last_return)
        self.checkpointer.wait()

    def _save_after_failure(self, cause: RunError) -> None:
        """Try to save. `cause` remains the error to report, unless the weights had to be saved elsewhere."""
        with suppress(RunError):
            self._save_now()
        if path := self.checkpointer.rescue():
            place = shlex.quote(str(path))
            raise SaveError(f"{cause}. The newest weights are in {place}. To go on: vmpo resume {place}") from None
