"""Keep freed memory in the process.

Otherwise glibc hands a CPU learner's activations back after each update, and the next one faults them in again.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in {_TRIM_THRESHOLD: 256, _TOP_PAD: 64, _MMAP_THRESHOLD: 16}.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
