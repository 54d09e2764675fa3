"""Time that passes only while this process runs."""

import threading
import time
from typing import Self

_TICK_SECONDS, _LONGEST_TICK = 0.25, 1.0


class Clock:
    """A thread ticks it several times a second. A longer gap that used no CPU time counts as a suspension."""

    def __init__(self) -> None:
        self._seconds, self._last = 0.0, (time.monotonic(), time.process_time())
        self._lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._tick, name="clock", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def __call__(self) -> float:
        with self._lock:
            (wall, work), self._last = self._last, (time.monotonic(), time.process_time())
            self._seconds += min(self._last[0] - wall, max(self._last[1] - work, _LONGEST_TICK))
            return self._seconds

    def _tick(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self()
