"""Whether enough roles are up for training to begin, or to go on."""

import logging

from vmpo.config import ClusterConfig
from vmpo.errors import RunError
from vmpo.runtime.events import Event, SamplerLost, SamplerReady
from vmpo.runtime.host import Host

_NOTICE_SECONDS = 20.0
log = logging.getLogger(__name__)


class Quorum:
    """The learner, with `samplers_at_start` samplers at first and with one from then on."""

    def __init__(self, cluster: ClusterConfig, samplers_at_start: int, host: Host) -> None:
        self.cluster, self.host, self.needed = cluster, host, samplers_at_start
        self._held: list[Event] | None = []  # None once training has begun
        self._last_met = self._last_notice = 0.0

    def review(self, happened: list[Event], learner: bool, samplers: int, now: float) -> list[Event]:
        """The events that the trainer may hear now, given who is up. Raises once the wait has been too long."""
        met = learner and samplers >= self.needed
        if met:
            self._last_met = self._last_notice = now
        else:
            self._report_waiting(learner, samplers, now)
        if self._held is None:
            return happened
        # The samplers begin together, so that a seed gives the same rounds whichever starts first.
        self._held += [each for each in happened if isinstance(each, SamplerReady | SamplerLost)]
        happened = [each for each in happened if each not in self._held]
        if met:
            happened, self._held, self.needed = happened + self._held, None, 1
        return happened

    def expect_at_most(self, samplers: int) -> None:
        self.needed = min(self.needed, samplers)

    def _report_waiting(self, learner: bool, samplers: int, now: float) -> None:
        waited, limit = now - self._last_met, self.cluster.start_seconds
        if now - self._last_notice < _NOTICE_SECONDS and waited <= limit:
            return
        self._last_notice = now
        state = (
            f"{samplers} of at least {self.needed} samplers are up, and the learner {'is' if learner else 'is not'}. "
            + self.host.shortage()
        )
        if waited <= limit:
            log.warning("waiting (%.0f of %.0f s): %s", waited, limit, state)
        elif learner and samplers >= self.cluster.min_samplers:
            self.needed = samplers
        else:
            raise RunError(f"gave up after cluster.start_seconds ({limit:g} s): {state}")
