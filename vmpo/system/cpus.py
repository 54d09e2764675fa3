"""The cores that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """How many cores this process may use. Under `taskset` or in a container, that is fewer than the machine has."""
    return len(pinnable_cores()) or os.cpu_count() or 1


def pinnable_cores() -> list[int]:
    """The cores to divide among processes. There are none on a system that cannot pin a process."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    with suppress(OSError, ValueError):  # a container may see every core, and have the time of only a few
        quota, period = map(int, _QUOTA.read_text().split())
        return cores[: max(quota // period, 1)]
    return cores
