"""What limits a run's speed, said once its first rounds have shown it."""

from vmpo.config import Config
from vmpo.storage.metrics import Line

_SKIPPED_ROUNDS, _FEWEST_ROUNDS, _FEWEST_SECONDS = 2, 3, 10.0  # the first rounds compile, and fill the queue
_BUSY = 0.7  # of the time


class Bottleneck:
    def __init__(self, config: Config) -> None:
        self.takes_turns = config.sync.mode == "sync" or config.cluster.backend == "inline"
        self._samplers_in_turn = config.cluster.samplers if config.cluster.backend == "inline" else 1
        self._rounds, self._has_spoken = 0, False
        self._seconds = self._learning = self._sampling = 0.0

    def add(self, line: Line) -> str:
        """Count a round. Returns a sentence for the user after one of the rounds, and otherwise nothing."""
        self._rounds += 1
        if self._has_spoken or self._rounds <= _SKIPPED_ROUNDS:
            return ""
        self._seconds += line["time/learner_work"] + line["time/learner_wait"]
        self._learning += line["time/learner_work"]
        self._sampling += line["time/sampler_work"] * self._samplers_in_turn
        if self._seconds < _FEWEST_SECONDS or self._rounds < _SKIPPED_ROUNDS + _FEWEST_ROUNDS:
            return ""
        self._has_spoken = True
        learning, sampling = (min(each / self._seconds, 1) for each in (self._learning, self._sampling))
        if (learning + sampling if self.takes_turns else max(learning, sampling)) < _BUSY:
            limit = "waiting, for the driver, the network or the slowest sampler"
        else:
            limit = "the learner" if learning > sampling else "sampling"
        return f"speed is limited by {limit}: the learner works {learning:.0%} of the time, and samplers {sampling:.0%}"
