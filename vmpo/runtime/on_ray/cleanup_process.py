"""A small process that outlives the driver just long enough to end its private Ray and remove that Ray's folder.

Ray's own processes die with a killed driver, but its agents linger for a minute, and a frozen worker for ever.
"""

import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_BUSY_SECONDS = 20  # most processes start early


def start(folder: Path) -> subprocess.Popen:
    """It cleans up when its standard input closes: in `finish`, or when this process dies."""
    return subprocess.Popen([sys.executable, "-P", __file__, folder], stdin=subprocess.PIPE, start_new_session=True)


def finish(process: subprocess.Popen, keep_folder: bool) -> None:
    process.communicate(b"keep" if keep_folder else None)


def _watch(folder: str) -> None:
    driver, started = psutil.Process(psutil.Process().ppid()), time.monotonic()
    seen: set[psutil.Process] = set()
    while not select.select([sys.stdin], [], [], 0.2 if time.monotonic() - started < _BUSY_SECONDS else 2)[0]:
        seen = {process for process in seen if process.is_running()}
        with suppress(psutil.Error):
            for child in driver.children():
                if child.name() == "raylet":
                    seen.update(child.children(recursive=True))
    for process in seen | _starting(folder):
        with suppress(psutil.Error):
            process.kill()  # psutil makes sure that the id has not passed to another process
    if not sys.stdin.read():
        shutil.rmtree(folder, ignore_errors=True)


def _starting(folder: str) -> set[psutil.Process]:
    """Workers too young to have been seen. One that opened its log later would make the folder again."""
    flag = f"--temp-dir={folder}/"
    everyone = psutil.process_iter(["cmdline"])
    return {each for each in everyone if any(word.startswith(flag) for word in each.info["cmdline"] or ())}


if __name__ == "__main__":
    _watch(sys.argv[1])
