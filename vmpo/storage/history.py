"""run.json: the run's id and format, and a record of each time that it was started."""

import json
import math
import platform
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from vmpo.errors import InputError, SaveError
from vmpo.redaction import command_line, redacted
from vmpo.storage import folder
from vmpo.system.files import write_atomically
from vmpo.system.hardware import hardware

History = dict[str, Any]
_PACKAGES = ("vmpo", "torch", "ray", "gymnasium", "mujoco", "llvmlite", "numpy")
_TIME = "%Y-%m-%dT%H:%M:%S%z"


def read_history(run: Path) -> History:
    """Read run.json, or return a new history if there is none. Older releases recorded less about each start."""
    path = run / folder.HISTORY
    try:
        history = json.loads(path.read_bytes())
        number = int(history["format"])
    except FileNotFoundError:
        return {"format": folder.FORMAT, "id": uuid.uuid4().hex, "starts": []}
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged. Delete it to go on without its history") from None
    folder.require_known_format(number, path)
    return history


def write_history(run: Path, history: History) -> None:
    write_atomically(run / folder.HISTORY, json.dumps(history, indent=2).encode())


def with_new_start(run: Path, **facts: Any) -> History:
    """The run's history with this start added: its time, command, folder, machine, versions and `facts`."""
    history: History = {**read_history(run), "format": folder.FORMAT}
    if history["starts"] and "command" in (last := history["starts"][-1]):  # older releases recorded no end
        last.setdefault("ended", {"how": "killed"})
    program, *arguments = sys.argv or [""]
    program = "vmpo" if Path(program).parts[-2:] == ("vmpo", "__main__.py") else program
    versions = {name: each.version for name in _PACKAGES for each in list(distributions(name=name))[:1]}
    start = {"time": time.strftime(_TIME), "command": command_line([program, *arguments]), **facts, **place_of(run)}
    start |= {"hardware": hardware(), "versions": {"python": platform.python_version(), **versions}}
    # Round-trip through JSON, which has no infinity, since a mirror compares this with the copy that it reads back.
    history["starts"].append(json.loads(json.dumps(start, default=str), parse_constant=str))
    return history


@contextmanager
def recording_the_end(run: folder.PinnedFolder, history: History) -> Iterator[dict[str, str]]:
    """Record how the newest start ends: by what it raises, or else by what the caller puts in the yielded dict."""
    ended = {"how": "finished"}
    try:
        yield ended
    except BaseException as error:
        how = "refused" if isinstance(error, InputError) else "failed" if isinstance(error, Exception) else "stopped"
        ended |= {"how": how, "cause": redacted(str(error) or type(error).__name__).strip().rpartition("\n")[2]}
        raise
    finally:
        history["starts"][-1]["ended"] = ended | {"time": time.strftime(_TIME)}
        with suppress(SaveError):  # the full or missing folder has already been reported
            run.require_in_place()
            write_history(run.path, history)


def place_of(run: Path) -> dict[str, Any]:
    return {"folder": str(run.resolve()), "inode": run.stat().st_ino}


def is_at(run: Path, place: dict[str, Any]) -> bool:
    """Whether `place` refers to this folder. A rename keeps the inode, a restore the path, and a copy neither."""
    if "inode" not in place:  # the first release recorded only run.dir
        original = Path(folder.read_config(run).run.dir)
        return not (original / folder.HISTORY).exists() or original.samefile(run)
    return any(place[key] == value for key, value in place_of(run).items())


def env_digests(run: Path) -> set[str]:
    """The digest of each version of the env that the run's weights have trained on."""
    saved = [int(path.stem.removeprefix("round-")) for path in run.glob(folder.ROUNDS)]
    last_round = max(saved, default=math.inf if folder.has_trained(run) else 0)
    starts = [start for start in read_history(run)["starts"] if "from_round" in start]
    ends = [start["from_round"] for start in starts[1:]] + [last_round]
    return {start["env_digest"] for start, end in zip(starts, ends, strict=False) if start["from_round"] < end} - {""}
