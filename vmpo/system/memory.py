"""How much memory this process may use, and how it keeps what it has freed."""

import ctypes
import os
import platform
from contextlib import suppress
from pathlib import Path

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def memory_limit() -> int:
    """The machine's memory in bytes, or the least that a container or a batch job allows."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rstrip().rpartition(":/")[2])
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int(Path("/sys/fs/cgroup", each, "memory.max").read_text()))
    return min(limits)


def keep_freed_memory() -> None:
    """Stop glibc from releasing a CPU learner's activations after each update, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in {_TRIM_THRESHOLD: 256, _TOP_PAD: 64, _MMAP_THRESHOLD: 16}.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
