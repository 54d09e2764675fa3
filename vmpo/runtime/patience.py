"""When a silent role counts as hung, and when a failing one ends the run."""

from collections import Counter, deque

from vmpo.errors import RunError

MAX_FAILURES = 5
_MARGIN = 10  # a call may take this many times as long as the slowest recent one
_REMEMBERED = 1000


class Patience:
    """For one kind of role. Its members, such as the samplers' slots, share their timings."""

    def __init__(self, least_seconds: float, first_seconds: float) -> None:
        self.least_seconds, self.first_seconds = least_seconds, first_seconds
        self._durations: deque[float] = deque(maxlen=_REMEMBERED)
        self._failures: Counter[str] = Counter()
        self._hangs: Counter[str] = Counter()

    def took(self, seconds: float) -> None:
        self._durations.append(seconds)

    @property
    def slowest(self) -> float:
        return max(self._durations, default=0)

    def progressed(self, name: str) -> None:
        del self._failures[name]

    def hung(self, name: str) -> None:
        self._hangs[name] += 1

    def failed(self, name: str, cause: str) -> None:
        self._failures[name] += 1
        if self._failures[name] >= MAX_FAILURES:
            raise RunError(f"{name} failed {MAX_FAILURES} times with no progress between. The last cause: {cause}")

    def overdue(self, name: str, waited: float) -> bool:
        # A call that is cut short is never timed. So once hangs recur each doubles the deadline,
        # in case they are only the env's rare slow calls.
        waited /= 2 ** max(self._hangs[name] - 1, 0)
        if not self._durations:
            return waited > self.first_seconds
        return waited > self.least_seconds and waited > _MARGIN * self.slowest
