"""How much of a run's budget is spent. A run may have one in steps and one in seconds."""

from vmpo.config import Config
from vmpo.data.records import Counters


def share_spent(config: Config, counters: Counters) -> float:
    """The share of whichever budget is further spent. A run that has reached its target return counts as done."""
    run = config.run
    if counters.score >= run.target_return:
        return 1.0
    return max(counters.env_steps / run.total_steps, counters.seconds / run.max_seconds if run.max_seconds else 0)


def schedule_progress(config: Config, counters: Counters) -> float:
    """Like `share_spent`, but measured from the point at which the schedules last started."""
    run, (steps, seconds) = config.run, counters.schedules_from
    by_time = (counters.seconds - seconds) / (run.max_seconds - seconds) if run.max_seconds > seconds else 0
    return max((counters.env_steps - steps) / max(run.total_steps - steps, 1), by_time)
