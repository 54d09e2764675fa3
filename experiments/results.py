"""Print a benchmark's table, and save it with the command, the hardware and the versions."""

import json
import os
import platform
import shlex
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

CURVE = "seconds, steps, return"
_FOLDER = Path(__file__).parent / "results"
_PACKAGES = ("vmpo", "torch", "ray", "gymnasium", "mujoco", "llvmlite", "numpy", "envpool")


def save(name: str, rows: list[dict[str, Any]], **more: Any) -> None:
    """Write experiments/results/NAME.json, and print the rows as a Markdown table."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    for cells in (columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")

    versions = {name: found.version for name in _PACKAGES for found in list(distributions(name=name))[:1]}
    result = {
        "command": shlex.join(["python", f"experiments/{Path(sys.argv[0]).name}", *sys.argv[1:]]),
        "hardware": f"{_processor()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version(), **versions},
        **more,
        "rows": rows,
    }
    (_FOLDER / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")


def load(name: str) -> list[dict[str, Any]]:
    return json.loads((_FOLDER / f"{name}.json").read_text())["rows"]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.machine()
