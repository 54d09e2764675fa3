"""Keep several runs going at once, each as a `vmpo` process on its share of the machine."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from vmpo.errors import Stopped, say
from vmpo.studies.machine_load import LoadMeter
from vmpo.studies.resource_shares import Share
from vmpo.studies.runs import Run
from vmpo.system.signals import StopRequest

# The child's program: vmpo's CLI. It leaves Ctrl-C to its parent, and exits when the parent closes its stdin.
_PROGRAM = """
import os, signal, sys, threading
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
threading.Thread(target=lambda: (os.read(0, 1), os.kill(os.getpid(), signal.SIGKILL)), daemon=True).start()
sys.argv[0] = "vmpo"
import vmpo.__main__
"""
_POLL_SECONDS = 0.1


def train_at_once(runs: list[Run], prepare: Callable[[Run, int], Share], parallel: int) -> None:
    """`prepare` readies a run's folder for one of the `parallel` places. A run that fails gets its `error`."""
    waiting, running = deque(runs), dict[int, _Process]()
    with StopRequest() as stop:
        try:
            while (waiting or running) and not stop():
                for place in range(parallel):
                    if place in running and running[place].popen.poll() is not None:
                        running.pop(place).finish()
                    if waiting and place not in running:
                        running[place] = _Process(run := waiting.popleft(), prepare(run, place))
                time.sleep(_POLL_SECONDS)
        finally:  # each run saves as it stops
            for process in running.values():
                process.popen.terminate()
            for process in running.values():
                process.wait()
    if stop.number is not None:
        raise Stopped(stop.number, "stopped")


class _Process:
    def __init__(self, run: Run, share: Share) -> None:
        self.run, self._last_line = run, ""
        variables = {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
        if share.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, "resume", "--trust", "--", run.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            errors="replace",
        )
        if share.cores:  # this is early enough: threads that the child starts later inherit the affinity
            os.sched_setaffinity(self.popen.pid, share.cores)
        self._meter = LoadMeter(run.folder, self.popen.pid, share)
        self._reader = threading.Thread(target=self._relay, daemon=True)
        self._reader.start()

    def wait(self) -> int:
        status = self.popen.wait()
        self._meter.close()
        self._reader.join(1)  # a program that an env started may hold the pipe open for ever
        return status

    def finish(self) -> None:
        if (status := self.wait()) < 0:
            self.run.error = f"its process ended by signal {-status} ({signal.strsignal(-status)})"
            say(f"{self.run.label} failed: {self.run.error}")
        elif status:
            self.run.error = self._last_line.removeprefix("vmpo: error: ") or f"its process ended with status {status}"

    def _relay(self) -> None:
        for line in self.popen.stdout or ():
            say(f"{self.run.label} {line.rstrip()}")
            self._last_line = line.strip() or self._last_line
