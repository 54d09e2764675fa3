"""When a run's weights are evaluated, and what becomes of their scores."""

import logging
from pathlib import Path

from vmpo.config import Config
from vmpo.data.records import Counters, Score
from vmpo.errors import RunError
from vmpo.runtime.events import Runtime
from vmpo.runtime.supervisor import MAX_FAILURES
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.folder import FORMER_BESTS
from vmpo.storage.metrics import Line, MetricsLog, last_round
from vmpo.training.checkpointer import Checkpointer

log = logging.getLogger(__name__)


def has_evaluations_left(config: Config, run: Path, last: Counters) -> bool:
    """Whether a run that has spent its budget still has its last weights or a former best to score."""
    is_scored = last_round(run).get("eval/env_steps") == last.env_steps
    return 0 < config.eval.every_steps <= last.env_steps and (not is_scored or any(run.glob(FORMER_BESTS)))


class Evaluations:
    """They run one at a time, so a slow evaluation puts off the next and never holds up training."""

    def __init__(self, config: Config, runtime: Runtime, checkpointer: Checkpointer, metrics: MetricsLog) -> None:
        self.config, self.runtime, self.checkpointer, self.metrics = config, runtime, checkpointer, metrics
        self.running: tuple[Checkpoint, Path | None] | None = None  # with its file, if it is a former best
        self.failures = 0  # in a row
        self._last_steps = checkpointer.written.counters.env_steps if checkpointer.written else 0

    @property
    def _is_free(self) -> bool:
        return bool(self.config.eval.every_steps) and not self.running and self.failures < MAX_FAILURES

    def is_due(self, env_steps: int) -> bool:
        every = self.config.eval.every_steps
        return self._is_free and env_steps // every > self._last_steps // every

    def start(self, checkpoint: Checkpoint, former: Path | None = None) -> None:
        self.running = checkpoint, former
        self._last_steps = max(self._last_steps, checkpoint.counters.env_steps)
        self.runtime.evaluate(checkpoint.weights())

    def start_former_best(self) -> None:
        if self._is_free and (former := self.checkpointer.best.take_former()):
            self.start(*former)

    def start_final(self, last: Checkpoint) -> bool:
        """Start one that the run's end still needs, unless one is running. Returns False if there are no more."""
        if not self.running:
            if self.failures >= MAX_FAILURES:
                raise RunError(
                    f"the run is trained and saved, but its last evaluation failed {MAX_FAILURES} times. "
                    "A resume tries again, unless it has --eval.every_steps 0"
                )
            self.checkpointer.wait()
            if last_round(self.metrics.run).get("eval/env_steps") != last.counters.env_steps:
                self.start(last)
            self.start_former_best()
        return bool(self.running)

    def end(self, score: Score | None) -> Line:
        """Take the outcome of the running evaluation. Returns the line of metrics that it has logged, if any."""
        assert self.running
        (checkpoint, former), self.running = self.running, None
        self.failures = 0 if score else self.failures + 1
        if self.failures == MAX_FAILURES:
            log.warning("warning: %d evaluations have failed in a row. Training goes on without them", MAX_FAILURES)
        if score is None:
            return {}
        line = _as_line(score, checkpoint.counters)
        self.checkpointer.offer_as_best(checkpoint, (True, line["eval/return"]), former)
        if former:
            return {}
        self.metrics.add(line)
        return line


def _as_line(score: Score, counters: Counters) -> Line:
    summary = score.summary(counters.success_keys)
    line = {"round": counters.round, "env_steps": counters.env_steps, "seconds": counters.seconds}
    for suffix, own in {"": summary, **{f"/{name}": own for name, own in summary.get("tasks", {}).items()}}.items():
        line[f"eval/return{suffix}"] = own["return_mean"]
        for kind in ("info", "info_share"):
            line |= {f"eval/{kind}/{key}{suffix}": value for key, value in own[kind].items()}
    return line | {
        "eval/return_std": summary["return_std"],
        "eval/length": summary["length_mean"],
        "eval/faults": summary["faults"],
        "eval/env_steps": counters.env_steps,
        "eval/seconds": counters.seconds,
    }
