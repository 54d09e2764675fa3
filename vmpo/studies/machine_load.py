"""Measure how much of a run's cores other processes take while it trains."""

import os
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from vmpo.storage.metrics import last_round
from vmpo.studies.resource_shares import Share
from vmpo.studies.timing_conditions import add_load

_PERIOD = 1.0
_OVERHEAD = 0.005  # the share of a core that the readings may take. Each walks all of the machine's processes


class Reading(NamedTuple):
    unix_time: float
    busy: float  # CPU seconds so far, on the run's cores
    own: dict[int, float]  # CPU seconds so far of each of the run's processes, by id


class LoadMeter:
    """The run is the process `pid` with its descendants, such as a private Ray. Closing records the load."""

    def __init__(self, run: Path, pid: int, share: Share) -> None:
        self._run, self._pid, self._seconds_before = run, pid, last_round(run).get("seconds", 0)
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        self._cores, self._readings = set(share.cores or usable), list[Reading]()
        self._closed, self._thread = threading.Event(), threading.Thread(target=self._keep_reading, daemon=True)
        if share.conditions.on_cluster:  # its actors are not its descendants, and may be on other machines
            self._closed.set()
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if last := last_round(self._run):
            # Start-up and shutdown are not timed, and the last CPU seconds of a process that ends go unseen.
            start = last["unix_time"] - (last["seconds"] - self._seconds_before)
            readings = [each for each in self._readings if start <= each.unix_time <= last["unix_time"]]
            if len(readings) > 2:  # fewer would be mostly noise
                add_load(self._run, round(other_load(readings, len(self._cores)), 3))

    def _keep_reading(self) -> None:
        cost = 0.0
        while not self._closed.wait(max(_PERIOD, cost / _OVERHEAD)):
            before = time.thread_time()
            with suppress(psutil.Error):  # the run has ended
                self._readings.append(self._read())
            cost = time.thread_time() - before

    def _read(self) -> Reading:
        root, own = psutil.Process(self._pid), {}
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                times = process.cpu_times()
                own[process.pid] = times.user + times.system + times.children_user + times.children_system
        cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        # Stolen time is what the host of a virtual machine gave to its other guests.
        busy = sum(each.user + each.nice + each.system + getattr(each, "steal", 0) for each in cores)
        return Reading(time.time(), busy, own)


def other_load(readings: list[Reading], cores: int) -> float:
    """The share of the cores' time, from the first reading to the last, that went to other processes."""
    others = 0.0
    for before, after in pairwise(readings):
        own = sum(seconds - before.own.get(pid, 0) for pid, seconds in after.own.items())
        others += max(after.busy - before.busy - own, 0)  # a child that ends adds all its time to its parent's
    return others / (cores * (readings[-1].unix_time - readings[0].unix_time))
