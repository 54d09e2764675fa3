"""The end of a run whose budget is spent. If its last evaluations are cut short, a resume makes up for them."""

import logging
from collections.abc import Callable
from typing import Any

from vmpo.config import Config
from vmpo.data.records import Counters
from vmpo.errors import RunError
from vmpo.runtime import events
from vmpo.runtime.patience import MAX_FAILURES
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.metrics import MetricsLog, read_lines
from vmpo.training.keeper import Keeper

_WAITING_EPISODES = 4  # for each env, beyond which some episode is holding up the others
log = logging.getLogger(__name__)


def owes_a_score(config: Config, last: Checkpoint, metrics: MetricsLog) -> bool:
    """A run that was long enough for an evaluation ends with one."""
    steps = last.counters.env_steps
    return 0 < config.eval.every_steps <= steps and metrics.last_line().get("eval/env_steps") != steps


def warn_of_missing_returns(config: Config, counters: Counters, metrics: MetricsLog) -> None:
    """Where no episode finished, or most of those that did are still waiting for others."""
    ended, logged = counters.episodes, counters.logged_episodes
    steps = f"{counters.env_steps // config.env.num_envs:,}"
    if not ended and not episodes_ended(read_lines(metrics.lines)):  # an older release kept no total
        log.warning(
            "warning: no episode finished in training, which saw only the first %s steps of each env. If episodes do "
            "end, raise the budget or lower env.num_envs",
            steps,
        )
    elif ended - logged > max(logged, _WAITING_EPISODES * config.env.num_envs):
        log.warning(
            "note: episode/return has only %s of the %s episodes that finished, since others that began with them "
            "did not. Each env made %s steps. If episodes may never end, set env.kwargs.max_episode_steps",
            *(f"{logged:,}", f"{ended:,}", steps),
        )


def episodes_ended(lines: list[dict[str, Any]]) -> int:
    """Where a line has no `episode/ended`, its `episode/count` is of the same episodes."""
    return sum(line.get("episode/ended", line["episode/count"]) for line in lines)


def score_the_end(keeper: Keeper, metrics: MetricsLog, runtime: events.Runtime, stop: Callable[[], bool]) -> None:
    def outcome() -> dict[str, float]:
        while keeper.under_evaluation and not stop():
            for event in runtime.wait():
                if isinstance(event, events.Evaluated):
                    scored = keeper.end_evaluation(event.score)
                    keeper.scribe.wait()
                    return scored
        return {}

    def evaluate(checkpoint: Checkpoint) -> dict[str, float]:
        for _ in range(MAX_FAILURES):
            keeper.failures = 0
            keeper.begin_evaluation(checkpoint)
            runtime.evaluate(checkpoint.weights())
            scored = outcome()
            if not keeper.failures:
                return scored
        raise RunError(
            f"the run is trained and saved, but its last evaluation failed {MAX_FAILURES} times. "
            "A resume tries again, unless it has --eval.every_steps 0"
        )

    last = keeper.newest
    if last is None or not owes_a_score(keeper.config, last, metrics) or stop():
        return
    runtime.close_samplers()  # their envs may hold what the evaluator's need
    metrics.add(outcome(), back=1)  # the one that was under way. The last line is for the last weights
    scored = {} if stop() else evaluate(last)
    while not stop() and (former := keeper.best.former()):
        evaluate(former)
    if not stop():  # last, since it tells a resume that nothing is left to do
        metrics.add(scored, overwrite=True)
