"""What this machine is, in a few words, for a run's record."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import torch

_NUMBERS = ("cpu family", "model", "CPU implementer", "CPU part")  # x86 has the first two, and Arm the others


def cpu_info() -> dict[str, str]:
    """The fields of Linux's /proc/cpuinfo. Other systems have none."""
    with suppress(OSError):
        return dict(re.findall(r"(?m)^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return {}


def processor() -> str:
    """The CPU's name, family and model. A cloud may give several generations one name, such as "AMD EPYC"."""
    if platform.system() == "Darwin":
        return subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.brand_string")
    info = cpu_info()
    numbers = [f"{field.split()[-1]} {info[field]}" for field in _NUMBERS if field in info]
    return " ".join([info.get("model name", platform.machine()).strip(), *numbers])


def hardware() -> str:
    gpus = [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return ", ".join([*gpus, processor(), f"{os.cpu_count()} cores"])
