"""Run the command line as a user does, and watch its processes from outside."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def start(*arguments: object, env: dict[str, str] | None = None) -> psutil.Popen:
    return psutil.Popen([sys.executable, "-m", "vmpo", *map(str, arguments)], env=os.environ | (env or {}))


def family(driver: psutil.Process) -> list[psutil.Process]:
    try:
        return [driver, *driver.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def actors(driver: psutil.Process, role: str) -> list[psutil.Process]:
    found = []
    for process in family(driver):
        with suppress(psutil.Error):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::{role}")
    return found


def gigabytes(driver: psutil.Process) -> float:
    """The proportional set size of the driver and all its descendants, so that shared pages count once."""
    total = 0
    for process in family(driver):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e9


def score(run: Path, episodes: int) -> dict[str, float]:
    command = [sys.executable, "-m", "vmpo", "eval", str(run), "--episodes", str(episodes), "--json"]
    return json.loads(subprocess.check_output(command))
