"""Decides when to save and what to evaluate."""

import logging
import math
import time
from pathlib import Path

from vmpo.config import Config
from vmpo.data.records import Score
from vmpo.envs.digest import env_digest
from vmpo.runtime.patience import MAX_FAILURES
from vmpo.storage.checkpoints import Checkpoint, Checkpoints
from vmpo.storage.folder import Pinned
from vmpo.training.best import Best
from vmpo.training.scribe import Scribe

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, config: Config, resumed: Checkpoint | None) -> None:
        self.config, self.folder = config, Pinned(Path(config.run.dir))
        self.checkpoints = Checkpoints(self.folder.path)
        self.scribe = Scribe(self.folder, in_background=config.cluster.backend == "ray")
        self.newest = resumed  # of those that are on the disk
        self.held = resumed  # the newest that was to be saved, written or not
        self.under_evaluation: Checkpoint | None = None
        self.failures = 0  # of evaluations, in a row
        self.env_digest = env_digest(config)
        self.best = Best(config, self.env_digest, self.checkpoints, self.scribe)
        self._saved_at = time.monotonic()
        self._evaluated_at = resumed.counters.env_steps if resumed else 0

    def take_due_save(self) -> bool:
        """Whether a save is due, which the caller must then make. A slow disk puts it off."""
        if self.scribe.is_behind or time.monotonic() - self._saved_at < self.config.run.checkpoint_seconds:
            return False
        self._saved_at = time.monotonic()
        return True

    @property
    def can_evaluate(self) -> bool:
        """One at a time: a slow evaluation puts off the next, and never holds up training."""
        return bool(self.config.eval.every_steps) and not self.under_evaluation and self.failures < MAX_FAILURES

    def evaluation_is_due(self, env_steps: int) -> bool:
        every = self.config.eval.every_steps
        return self.can_evaluate and env_steps // every > self._evaluated_at // every

    def save(self, checkpoint: Checkpoint, training_return: float | None) -> None:
        def write() -> None:
            if self.newest is None or self.newest.counters.round < checkpoint.counters.round:
                self.checkpoints.save(checkpoint)
                self.newest, self._saved_at = checkpoint, time.monotonic()

        if self.held is None or self.held.counters.round < checkpoint.counters.round:
            self.held = checkpoint
        self.scribe.do(write)
        has_a_claim = training_return is not None or checkpoint.counters.episodes
        if has_a_claim and not self.scribe.has_failed:  # or best.pt may not be what `best` thinks
            self.best.offer(checkpoint, False, -math.inf if training_return is None else training_return)

    def begin_evaluation(self, checkpoint: Checkpoint) -> None:
        """Of the present weights, or of a former best, which is known by its merit."""
        self.under_evaluation = checkpoint
        if checkpoint.merit is None:
            self._evaluated_at = checkpoint.counters.env_steps

    def end_evaluation(self, score: Score | None) -> dict[str, float]:
        """The metrics to log."""
        checkpoint, self.under_evaluation = self.under_evaluation, None
        self.failures = 0 if score else self.failures + 1
        if self.failures == MAX_FAILURES:
            log.warning("warning: %d evaluations have failed in a row. Training goes on without them", MAX_FAILURES)
        if score is None or checkpoint is None:
            return {}
        summary = score.summary(checkpoint.counters.success_keys)
        if checkpoint.merit is not None:
            self.best.settle(checkpoint, summary["return_mean"])
            return {}
        self.best.offer(checkpoint, True, summary["return_mean"])
        line = {}
        for suffix, own in {"": summary, **{f"/{name}": own for name, own in summary.get("tasks", {}).items()}}.items():
            line[f"eval/return{suffix}"] = own["return_mean"]
            for kind in ("info", "info_share"):
                line |= {f"eval/{kind}/{key}{suffix}": value for key, value in own[kind].items()}
        return line | {
            "eval/return_std": summary["return_std"],
            "eval/length": summary["length_mean"],
            "eval/faults": summary["faults"],
            "eval/env_steps": checkpoint.counters.env_steps,
            "eval/seconds": checkpoint.counters.seconds,
        }
