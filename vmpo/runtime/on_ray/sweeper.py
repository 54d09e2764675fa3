"""A small process that outlives the driver just long enough to end what its private Ray has left.

Ray's own processes die with a killed driver, but its agents linger for a minute, and a frozen worker for ever.
"""

import select
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_BUSY_SECONDS = 20  # most processes start early


def start() -> subprocess.Popen:
    """It sweeps when its standard input closes: on leaving the `with` block, or when this process dies."""
    return subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, start_new_session=True)


def _watch() -> None:
    driver, started = psutil.Process(psutil.Process().ppid()), time.monotonic()
    seen: set[psutil.Process] = set()
    while not select.select([sys.stdin], [], [], 0.2 if time.monotonic() - started < _BUSY_SECONDS else 2)[0]:
        seen = {process for process in seen if process.is_running()}
        with suppress(psutil.Error):
            for child in driver.children():
                if child.name() == "raylet":
                    seen.update(child.children(recursive=True))
    for process in seen:
        with suppress(psutil.Error):
            process.kill()  # psutil makes sure that the id has not passed to another process


if __name__ == "__main__":
    _watch()
