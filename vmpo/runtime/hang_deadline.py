"""How long a role may stay silent before it counts as hung."""

from collections import deque

_MARGIN = 10  # a call may take this many times as long as the slowest recent one
_REMEMBERED = 1000


class HangDeadline:
    """The deadline for one role, from its recent call durations. All samplers share one."""

    def __init__(self, least_seconds: float, first_seconds: float) -> None:
        """`first_seconds` is the deadline until a call has been timed."""
        self.least_seconds, self.first_seconds = least_seconds, first_seconds
        self.durations: deque[float] = deque(maxlen=_REMEMBERED)

    def has_passed(self, waited: float, earlier_hangs: int) -> bool:
        # A call that is cut short is never timed. So once hangs recur each doubles the deadline,
        # in case they are only the env's rare slow calls.
        waited /= 2 ** max(earlier_hangs - 1, 0)
        if not self.durations:
            return waited > self.first_seconds
        return waited > self.least_seconds and waited > _MARGIN * max(self.durations)
