"""Decides when to save and when to evaluate, and keeps the best checkpoint."""

import time
from dataclasses import replace
from pathlib import Path

from vmpo.config import Config
from vmpo.data.records import Score
from vmpo.storage.checkpoints import Checkpoint, Checkpoints


class Keeper:
    def __init__(self, config: Config, resumed: Checkpoint | None) -> None:
        self.config, self.checkpoints = config, Checkpoints(Path(config.run.dir))
        self.newest = resumed
        self.under_evaluation: Checkpoint | None = None
        self._best = self.checkpoints.best_merit()
        self._saved_at = time.monotonic()
        self._evaluated_at = resumed.counters.env_steps if resumed else 0

    def save_is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.config.run.checkpoint_seconds

    def evaluation_is_due(self, env_steps: int) -> bool:
        """One at a time: a slow evaluation puts off the next, and never holds up training."""
        every = self.config.eval.every_steps
        return bool(every) and not self.under_evaluation and env_steps // every > self._evaluated_at // every

    def save(self, checkpoint: Checkpoint, training_return: float | None) -> None:
        self.checkpoints.save(checkpoint)
        self.newest, self._saved_at = checkpoint, time.monotonic()
        if training_return is not None:
            self._offer(checkpoint, (False, training_return))

    def begin_evaluation(self, checkpoint: Checkpoint) -> None:
        self.under_evaluation, self._evaluated_at = checkpoint, checkpoint.counters.env_steps

    def end_evaluation(self, score: Score | None) -> dict[str, float]:
        """The evaluation's metrics."""
        checkpoint, self.under_evaluation = self.under_evaluation, None
        if score is None or checkpoint is None:
            return {}
        summary = score.summary()
        self._offer(checkpoint, (True, summary["return_mean"]))
        return {
            "eval/return": summary["return_mean"],
            **{f"eval/return/{name}": own.summary()["return_mean"] for name, own in score.tasks.items()},
            "eval/return_std": summary["return_std"],
            "eval/length": summary["length_mean"],
            "eval/env_steps": checkpoint.counters.env_steps,
            "eval/seconds": checkpoint.counters.seconds,
        }

    def _offer(self, checkpoint: Checkpoint, merit: tuple[bool, float]) -> None:
        """Any evaluated checkpoint outranks one that is known only by its noisy training return."""
        if self._best is None or merit >= self._best:
            replace(checkpoint, merit=merit).write(self.checkpoints.best)
            self._best = merit
