"""With this folder on PYTHONPATH, vmpo's own code finds no /proc, /sys, CPU affinity or glibc, as on a Mac.

Its dependencies still find them, since these are their builds for Linux. Python imports this file as it starts, so it
holds in Ray's actors too.
"""

import os
import platform
import sys
import types

_STANDARD_LIBRARY = sys.stdlib_module_names | {__name__}


def _is_vmpo_asking():
    frame = sys._getframe()
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]) in _STANDARD_LIBRARY:
        frame = frame.f_back
    return package == "vmpo"


def _refuse_linux_files(event, arguments):
    is_reading = event in ("open", "os.listdir", "os.scandir")
    if is_reading and str(arguments[0]).startswith(("/proc", "/sys")) and _is_vmpo_asking():
        raise FileNotFoundError(arguments[0])


class _Os(types.ModuleType):
    def __getattr__(self, name):
        if name in _AFFINITY and not _is_vmpo_asking():
            return _AFFINITY[name]
        raise AttributeError(name)


_AFFINITY = {name: vars(os).pop(name) for name in ("sched_getaffinity", "sched_setaffinity") if name in vars(os)}
os.__all__[:] = [name for name in os.__all__ if name not in _AFFINITY]
os.__class__ = _Os
sys.addaudithook(_refuse_linux_files)
_libc_ver = platform.libc_ver
platform.libc_ver = lambda *arguments: ("", "") if _is_vmpo_asking() else _libc_ver(*arguments)
