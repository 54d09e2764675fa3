"""Print a benchmark's table, and save it beside the script with its command, commit, hardware and versions."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from vmpo.system.hardware import processor

Row = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
CURVE = "seconds, steps, return"
_CODE = ("vmpo", "benchmarks/*.py", "benchmarks/*.txt", "tests/helpers")  # git's * matches folders too
_PACKAGES = ("vmpo", "torch", "ray", "gymnasium", "mujoco", "llvmlite", "numpy")
_PACKAGES += ("envpool", "metaworld", "dm_control", "minigrid", "myosuite")


def read_checkout() -> dict[str, Any]:
    """A copy with no repository, such as one on a rented GPU, takes its commit from VMPO_COMMIT."""
    if not (ROOT / ".git").exists():
        return {"commit": os.environ.get("VMPO_COMMIT"), "uncommitted changes": None}

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "--no-optional-locks", *arguments], cwd=ROOT, text=True).strip()

    return {"commit": git("rev-parse", "HEAD"), "uncommitted changes": bool(git("status", "--porcelain", *_CODE))}


CHECKOUT = read_checkout()  # now, since there may be further commits before a long benchmark saves


def script() -> Path:
    """The benchmark that is running."""
    return Path(sys.argv[0]).resolve()


def versions() -> dict[str, str]:
    installed = {name: found.version for name in _PACKAGES for found in list(distributions(name=name))[:1]}
    return {"python": platform.python_version(), **installed}


def save(name: str, rows: list[Row], gpu: str = "", **more: Any) -> None:
    """Print the rows, and write them."""
    show(rows)
    write(name, rows, gpu, **more)


def show(rows: list[Row]) -> None:
    """Print the rows as a Markdown table."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    for cells in (columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")


def write(name: str, rows: list[Row], gpu: str = "", **more: Any) -> None:
    """Write NAME.MACHINE.json, so that the figures of other kinds of machine stay."""
    source = script().relative_to(ROOT)
    result = {
        "script": source.as_posix(),
        "command": shlex.join(["python", "-m", ".".join(source.with_suffix("").parts), *sys.argv[1:]]),
        **CHECKOUT,
        "hardware": ", ".join(filter(None, [gpu, processor(), f"{os.cpu_count()} cores"])),
        "versions": versions(),
        **more,
        "rows": rows,
    }
    path = path_of(name, gpu)
    draft = path.with_suffix(".draft")  # so that an interruption cannot leave half a file
    draft.write_text(json.dumps(result, indent=1) + "\n")
    draft.replace(path)


def load(name: str) -> list[Row]:
    """The rows that a script in the same folder saved on this kind of machine."""
    if not (path := path_of(name)).exists():
        raise SystemExit(f"there is no {path}. First run the benchmark that writes it, on this machine")
    return json.loads(path.read_text())["rows"]


def from_all_machines(name: str) -> dict[Path, dict[str, Any]]:
    """Each whole result of that name in the running script's folder. The name may be a glob pattern."""
    return {path: json.loads(path.read_text()) for path in sorted(script().parent.glob(f"{name}.*.json"))}


def path_of(name: str, gpu: str = "") -> Path:
    """Where this kind of machine's result goes."""
    return script().with_name(f"{name}.{machine(gpu or processor())}.json")


def machine(hardware: str) -> str:
    """The first device that `hardware` names, as it goes into a file's name."""
    words = re.findall(r"[a-z0-9.]+", re.sub(r"\(.*?\)", "", hardware.partition(",")[0].lower()))
    return "-".join(word for word in words if word not in ("processor", "cpu"))
