"""What this machine is, in a few words, for a run's record."""

import os
import platform
import re
from pathlib import Path

import torch


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1].strip() if named else platform.machine()


def hardware() -> str:
    gpus = [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return ", ".join([*gpus, processor(), f"{os.cpu_count()} cores"])
