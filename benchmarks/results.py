"""Print a benchmark's table, and save it beside the script, with the command, the hardware and the versions."""

import json
import os
import platform
import re
import shlex
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from vmpo.system.hardware import processor

CURVE = "seconds, steps, return"
_PACKAGES = ("vmpo", "torch", "ray", "gymnasium", "mujoco", "llvmlite", "numpy")
_PACKAGES += ("envpool", "metaworld", "dm_control", "minigrid", "myosuite")


def save(name: str, rows: list[dict[str, Any]], gpu: str = "", **more: Any) -> None:
    """Write NAME.MACHINE.json, so that another machine's figures stay, and print the rows."""
    show(rows)
    _write(name, rows, gpu, **more)


def add(name: str, row: dict[str, Any]) -> None:
    """One more row in this kind of machine's file."""
    print(row, file=sys.stderr)
    _write(name, [*saved(name), row])


def show(rows: list[dict[str, Any]]) -> None:
    """As a Markdown table."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    for cells in (columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")


def _write(name: str, rows: list[dict[str, Any]], gpu: str = "", **more: Any) -> None:
    versions = {name: found.version for name in _PACKAGES for found in list(distributions(name=name))[:1]}
    result = {
        "command": shlex.join(["python", "-m", sys.modules["__main__"].__spec__.name, *sys.argv[1:]]),
        "hardware": f"{gpu}, " * bool(gpu) + f"{processor()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version(), **versions},
        **more,
        "rows": rows,
    }
    _path(name, result["hardware"]).write_text(json.dumps(result, indent=1) + "\n")


def load(name: str) -> list[dict[str, Any]]:
    """The rows that a script in the same folder saved on this kind of machine."""
    if not (path := _path(name, processor())).exists():
        raise SystemExit(f"there is no {path}. First run the benchmark that writes it, on this machine")
    return json.loads(path.read_text())["rows"]


def saved(name: str) -> list[dict[str, Any]]:
    """The same, or none."""
    return load(name) if _path(name, processor()).exists() else []


def everywhere(name: str) -> list[dict[str, Any]]:
    """Those that it saved on any machine."""
    paths = sorted(Path(sys.argv[0]).parent.glob(f"{name}.*.json"))
    return [row for path in paths for row in json.loads(path.read_text())["rows"]]


def machine(hardware: str) -> str:
    """The first device that `hardware` names, as it goes into a file's name."""
    words = re.findall(r"[a-z0-9.]+", re.sub(r"\(.*?\)", "", hardware.partition(",")[0].lower()))
    return "-".join(word for word in words if word not in ("processor", "cpu"))


def _path(name: str, hardware: str) -> Path:
    return Path(sys.argv[0]).with_name(f"{name}.{machine(hardware)}.json")
