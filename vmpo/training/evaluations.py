"""When a run's weights are evaluated, and what becomes of their scores."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vmpo.config import Config
from vmpo.data.records import Counters, Score
from vmpo.errors import RunError
from vmpo.runtime.events import Evaluated
from vmpo.runtime.interface import Runtime
from vmpo.runtime.supervisor import MAX_FAILURES
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.metrics import Line, MetricsLog, last_round
from vmpo.training.best_checkpoint import former_bests
from vmpo.training.checkpointer import Checkpointer

log = logging.getLogger(__name__)


def lacks_final_score(config: Config, run: Path, last: Counters) -> bool:
    """Whether the final evaluation is still due. Any run that reached `eval.every_steps` must end with one."""
    return 0 < config.eval.every_steps <= last.env_steps and last_round(run).get("eval/env_steps") != last.env_steps


class Evaluations:
    """Evaluations run one at a time, so a slow one delays the next and never holds up training."""

    def __init__(self, config: Config, runtime: Runtime, checkpointer: Checkpointer, metrics: MetricsLog) -> None:
        self.config, self.runtime, self.checkpointer, self.metrics = config, runtime, checkpointer, metrics
        self._running: Checkpoint | None = None
        self._failures = 0  # in a row
        self._last_steps = checkpointer.written.counters.env_steps if checkpointer.written else 0

    def is_due(self, env_steps: int) -> bool:
        every, is_free = self.config.eval.every_steps, not self._running and self._failures < MAX_FAILURES
        return is_free and every > 0 and env_steps // every > self._last_steps // every

    def start(self, checkpoint: Checkpoint) -> None:
        self._running, self._last_steps = checkpoint, checkpoint.counters.env_steps
        self.runtime.evaluate(checkpoint.weights())

    def end(self, score: Score | None) -> Line:
        """Take the outcome of the running evaluation. Returns the line of metrics that it has logged, if any."""
        checkpoint, self._running = self._running, None
        self._failures = 0 if score else self._failures + 1
        if self._failures == MAX_FAILURES:
            log.warning("warning: %d evaluations have failed in a row. Training goes on without them", MAX_FAILURES)
        if not (score and checkpoint):
            return {}
        line = _as_line(score, checkpoint.counters)
        self.checkpointer.offer_as_best(checkpoint, (True, line["eval/return"]))
        self.metrics.add(line)
        return line

    def finish(self, last: Checkpoint, stop_requested: Callable[[], bool]) -> None:
        """Score the last weights, and then any former bests. If that is cut short, a resume makes up for it."""

        def outcome() -> Score | None:
            while not stop_requested():
                for event in self.runtime.wait():
                    if isinstance(event, Evaluated):
                        return event.score
            raise InterruptedError

        def evaluate(checkpoint: Checkpoint, former: Path | None = None) -> Line:
            for _ in range(MAX_FAILURES):
                self.runtime.evaluate(checkpoint.weights())
                if score := outcome():
                    line = _as_line(score, checkpoint.counters)
                    self.checkpointer.offer_as_best(checkpoint, (True, line["eval/return"]), former)
                    self.checkpointer.wait()
                    return line
            raise RunError(
                f"the run is trained and saved, but its last evaluation failed {MAX_FAILURES} times. "
                "A resume tries again, unless it has --eval.every_steps 0"
            )

        self.runtime.close_samplers()  # their envs may hold something that the evaluator's envs need
        with suppress(InterruptedError):
            if self._running:
                self.end(outcome())
            final = evaluate(last)
            for path, former in former_bests(self.metrics.run):
                evaluate(former, path)
            self.metrics.add(final)  # written last, since a resume takes this line to mean that nothing is left to do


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
