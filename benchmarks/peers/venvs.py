"""Run one of the scripts in this folder, in the venv that `make peers` gave it."""

import json
import subprocess
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
_SCRIPTS = {  # each with its venv
    "sb3": ("sb3_ppo.py", "sb3"),
    "sb3 defaults": ("sb3_defaults.py", "sb3"),
    "sb3 go1": ("sb3_go1.py", "sb3"),
    "rllib": ("rllib_ant.py", "rllib"),
}


def run(name: str, arguments: str) -> dict[str, Any]:
    script, venv = _SCRIPTS[name]
    python = _HERE.parents[1] / ".peers" / venv / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"the peer {venv} is not installed. Run make peers")
    output = subprocess.check_output([python, _HERE / script, *arguments.split()], text=True)
    return json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))


def pins() -> list[str]:
    return [path.read_text().strip() for path in sorted(_HERE.glob("*.txt"))]
