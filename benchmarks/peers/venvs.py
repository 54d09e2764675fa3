"""Run one of the scripts in this folder, in the venv that `make peers` gave it."""

import json
import subprocess
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
_SCRIPTS = {"sb3": "sb3_ppo.py", "rllib": "rllib_ant.py"}


def run(name: str, arguments: str) -> dict[str, Any]:
    python = _HERE.parents[1] / ".peers" / name / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"the peer {name} is not installed. Run make peers")
    output = subprocess.check_output([python, _HERE / _SCRIPTS[name], *arguments.split()], text=True)
    return json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))


def pins() -> list[str]:
    return [path.read_text().strip() for path in sorted(_HERE.glob("*.txt"))]
