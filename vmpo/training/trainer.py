"""The one loop, for sync and async and for both backends."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from vmpo.config import Config
from vmpo.data.info import is_success
from vmpo.data.records import Counters, TrainReport
from vmpo.data.spaces import Spaces
from vmpo.errors import RunError, SaveError, Stopped
from vmpo.roles.coordinator import Coordinator, split_envs
from vmpo.runtime import events
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.metrics import MetricsLog
from vmpo.storage.rescue import rescue
from vmpo.training.ending import score_the_end, warn_of_missing_returns
from vmpo.training.keeper import Keeper
from vmpo.training.ledger import Ledger, spent
from vmpo.training.progress import Progress

OnRound = Callable[[dict[str, float]], object]
log = logging.getLogger(__name__)


class _Moment(NamedTuple):
    """The end of a round whose state is on its way from the learner, and what that is wanted for."""

    counters: Counters
    training_return: float | None
    weights: Any  # a handle
    to_save: bool


class Trainer:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        runtime: events.Runtime,
        resumed: Checkpoint | None,
        progress: Progress,
        clock: Callable[[], float],
        first: dict[str, Tensor] | None = None,
        on_round: OnRound | None = None,
    ) -> None:
        """`first` is the learner's state until there is a checkpoint, if not that of new networks."""
        self.first, self.on_round, self.called_off = first, on_round, False
        self.config, self.spaces, self.runtime, self.progress = config, spaces, runtime, progress
        self.coordinator = Coordinator(split_envs(config), config.batch.round_unrolls, config.sync)
        self.ledger = Ledger(config, replace(resumed.counters) if resumed else Counters(), clock)
        self.keeper = Keeper(config, resumed)
        self.metrics = MetricsLog(self.keeper.folder.path)
        self.weights: Any = None  # a handle to the newest
        self.evaluation: dict[str, float] = {}  # goes out with the next line
        self._warned: set[str] = set()  # kinds of outlier, and the keys of info that have been looked for

    def run(self, start: int, stop_requested: Callable[[], bool]) -> None:
        """Train until the budget is spent or a stop is requested, and save. `start` counts the run's starts."""
        self._start_learner()
        self.runtime.start_samplers(self.coordinator.groups, start)
        try:
            while not self._is_over and (self.coordinator.training or not stop_requested()):
                self._feed_samplers()
                self._feed_learner()
                for event in self.runtime.wait():
                    if not self._is_over:
                        self._handle(event)
                    elif isinstance(event, events.Evaluated):
                        self.metrics.add(self.keeper.end_evaluation(event.score), back=int(not self.called_off))
                self.keeper.scribe.check()
            self._save()
            if self.finished and not self.called_off:
                warn_of_missing_returns(self.config, self.ledger.counters, self.metrics)
                score_the_end(self.keeper, self.metrics, self.runtime, stop_requested)
        except RunError as error:
            self._save_somewhere(error)
            raise
        finally:
            self.keeper.scribe.close()
        if self.on_round and not (self.called_off or stop_requested()):  # only now does the last line have its score
            self.on_round(self.metrics.last_line())

    @property
    def finished(self) -> bool:
        """The budget is spent, and a checkpoint says so."""
        return self.keeper.newest is not None and spent(self.config, self.keeper.newest.counters) >= 1

    @property
    def _is_over(self) -> bool:
        return self.finished or self.called_off

    def _feed_samplers(self) -> None:
        for ticket in self.coordinator.tickets(self.runtime.groups_a_ticket):
            self.ledger.start_clock()
            self.runtime.sample(ticket, self.weights)

    def _feed_learner(self) -> None:
        if self.coordinator.round_to_train():
            self.runtime.train(self.ledger.counters.progress)
        if pieces := self.coordinator.round_to_load():
            self.runtime.load(pieces)

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.Sampled(ticket, report, unrolls):
                self.coordinator.deliver(ticket.slot, unrolls)
                self.ledger.sampled(ticket, report)
            case events.Loaded(lost):
                self.coordinator.finish_loading(lost)
            case events.Trained(report, weights):
                self.weights = weights
                self._close_round(report)
            case events.Copied(moment, state):
                self._use(moment, self._as_checkpoint(moment.counters, state))
            case events.Evaluated(score):
                self.evaluation |= self.keeper.end_evaluation(score)
            case events.SamplerReady(slot):
                self.coordinator.join(slot)
            case events.SamplerLost(slot):
                # A successor that is lost before it joins belongs to the same restart.
                self.ledger.counters.sampler_restarts += self.coordinator.leave(slot)
                self.ledger.lost(slot)
            case events.LearnerReady(devices, weights):
                self.weights = weights
                self.coordinator.publish(self.ledger.counters.round)
                learner = f"{len(devices)} replicas of the learner" if devices[1:] else "learner"
                self.progress.say(
                    f"{learner} on {', '.join(dict.fromkeys(devices))}, from round {self.ledger.counters.round}"
                )
                self._save()
            case events.LearnerLost():
                self.coordinator.lose_learner()
                self.ledger.counters.learner_restarts += 1
                self._start_learner()

    def _start_learner(self) -> None:
        """From the newest checkpoint. The rounds after it are forgotten, and trained again."""
        self.keeper.scribe.wait()
        newest = self.keeper.newest
        self.ledger.rewind(newest.counters if newest else Counters())
        self.metrics.start_after(self.ledger.counters.round)
        self.runtime.start_learner(newest.learner if newest else self.first, self.ledger.counters.round)

    def _close_round(self, report: TrainReport) -> None:
        coordinator, ledger, keeper = self.coordinator, self.ledger, self.keeper
        line, spans = ledger.close_round(report, coordinator.training, coordinator.dropped, coordinator.alive)
        coordinator.publish(ledger.counters.round)
        if not ledger.finished:
            self._feed_samplers()  # first, so that they do not wait for the disk
        for kind in report.outliers.keys() - self._warned:
            log.warning("warning: in round %d %s. This is said once", ledger.counters.round, report.outliers[kind])
            self._warned.add(kind)
        keeper.folder.require()
        if ledger.finished:  # the last line is for the last weights' score
            self.metrics.add(self.evaluation)
        else:
            line |= self.evaluation
        self.evaluation = {}
        self.metrics.write(line, spans)
        self.progress.show(line, spent(self.config, ledger.counters))
        if ledger.finished:
            self._save()
        else:
            self._ask_for_state()
        ledger.require_sound_episodes()
        self._warn_of_missing_info(line)
        if not ledger.finished:
            self._tell_caller(line)
            # A target ends the run with the next round, so that this line keeps the score that reached it.
            ledger.counters.score = line.get("eval/return", ledger.counters.score)

    def _tell_caller(self, line: dict[str, float]) -> None:
        try:
            answer = self.on_round(dict(line)) if self.on_round else None
        except BaseException as error:  # Ray Tune ends a trial with SystemExit
            if not isinstance(error, Stopped):
                self._save()
            raise
        self.called_off = answer is True or answer is np.True_  # and not whatever a logger happens to return

    def _warn_of_missing_info(self, line: dict[str, float]) -> None:
        for key in self.config.env.own_info_keys:
            if (name := f"info/{key}") not in self._warned and line["episode/count"]:
                self._warned.add(name)
                if name not in line and not is_success(key):
                    log.warning("warning: env.log names %r, but the first episodes ended with no such number", key)

    def _ask_for_state(self) -> None:
        """If a save or an evaluation is due. The next round does not wait for the answer."""
        keeper, counters = self.keeper, self.ledger.counters
        if keeper.can_evaluate and (former := keeper.best.former()):
            keeper.begin_evaluation(former)
            self.runtime.evaluate(former.weights())
        if (to_save := keeper.take_due_save()) or keeper.evaluation_is_due(counters.env_steps):
            self.runtime.copy_state(_Moment(replace(counters), self.ledger.last_return, self.weights, to_save))

    def _use(self, moment: _Moment, checkpoint: Checkpoint) -> None:
        if moment.to_save:
            self.keeper.save(checkpoint, moment.training_return)
        if self.keeper.evaluation_is_due(moment.counters.env_steps):
            self.keeper.begin_evaluation(checkpoint)
            self.runtime.evaluate(moment.weights)

    def _checkpoint(self) -> Checkpoint | None:
        """The newest to be had. While the learner is away or in a round, that is the last one that it handed over."""
        at_rest = not self.coordinator.training and self.coordinator.version is not None
        if at_rest and (state := self.runtime.learner_state()):
            return self._as_checkpoint(replace(self.ledger.counters), state)
        return self.keeper.held

    def _as_checkpoint(self, counters: Counters, state: dict[str, Tensor]) -> Checkpoint:
        return Checkpoint(self.config, self.spaces, counters, state, env_digest=self.keeper.env_digest)

    def _save_somewhere(self, cause: RunError) -> None:
        """After a failure, which stays the one to tell."""
        try:
            self._save()
        except RunError:
            if (last := self._checkpoint()) and (path := rescue(last, self.keeper.folder.path)):
                place = shlex.quote(str(path))
                raise SaveError(f"{cause}. The newest weights are in {place}. To go on: vmpo resume {place}") from None

    def _save(self) -> None:
        """Unlike those that fall due, this one is waited for."""
        keeper, counters = self.keeper, self.ledger.counters
        keeper.folder.require()
        keeper.scribe.wait()
        if (keeper.newest is None or keeper.newest.counters.round < counters.round) and (last := self._checkpoint()):
            keeper.save(last, self.ledger.last_return if last.counters.round == counters.round else None)
            keeper.scribe.wait()
