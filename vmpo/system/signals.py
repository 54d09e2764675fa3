"""SIGINT, SIGTERM and SIGHUP ask a run to save and stop. A second one does not wait."""

import signal
import threading
import time
from typing import Any, Self

from vmpo.errors import Stopped

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 1.0  # `timeout` and `make` pass on a signal that the whole process group has had already


class StopRequest:
    def __init__(self) -> None:
        self.number: int | None = None
        self._first_at = 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.listen()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def __call__(self) -> bool:
        return self.number is not None

    def listen(self) -> None:
        """Install the signal handlers. Call this again after starting Ray, which installs a handler of its own."""
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:  # under nohup
                    continue
                self._before.setdefault(number, signal.signal(number, self._hear))

    def _hear(self, number: int, _frame: object) -> None:
        if self.number is None:
            self.number, self._first_at = number, time.monotonic()
        elif number != signal.SIGHUP and time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise Stopped(number, "stopped at once. The newest checkpoint stands")
