"""The run folder, and the right to write to it."""

import fcntl
import json
import os
import platform
import re
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.config.loading import read_tables, stored_config
from vmpo.config.secrets import SECRETS, secrets_of
from vmpo.errors import InputError, SaveError
from vmpo.storage.events import EVENTS
from vmpo.storage.files import PARTIAL, write_atomically
from vmpo.storage.stored_config import as_text, is_own
from vmpo.system.hardware import hardware

FORMAT = 1
CONFIG, IDENTITY, LOCK = "config.toml", "run.json", ".lock"
_BEFORE_THE_CONFIG = (LOCK, SECRETS, SECRETS + PARTIAL, CONFIG + PARTIAL)
_PACKAGES = ("vmpo", "torch", "ray", "gymnasium", "mujoco", "llvmlite", "numpy")


def fresh_path(env_id: str) -> Path:
    """The random end keeps apart runs that start in the same second."""
    name = re.sub(r"[^\w.-]+", "-", env_id)[:100]
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")


def has_trained(path: Path) -> bool:
    return (path / "metrics.jsonl").exists() and (path / "metrics.jsonl").stat().st_size > 0


def require_empty(path: Path, name: str = "run.dir") -> None:
    """What a run leaves when it is killed before its config is written does not count."""
    try:
        held = path.exists() and any(each.name not in _BEFORE_THE_CONFIG for each in path.iterdir())
    except OSError as error:
        raise InputError(f"{name} {path} cannot be used: {error.strerror}") from None
    if held:
        hint = ", or continue it with `vmpo resume`" if (path / CONFIG).exists() else ""
        raise InputError(f"{name} {path} already holds files. Choose another folder{hint}")


def clear_if_untrained(path: Path) -> None:
    """Take back the files of a new run that was refused before its first round."""
    if not has_trained(path):
        for pattern in (CONFIG, SECRETS, IDENTITY, LOCK, "metrics.jsonl", EVENTS, "checkpoints/round-000000000.pt"):
            for file in path.glob(pattern):
                file.unlink()
        for emptied in (path / "checkpoints", path):
            with suppress(OSError):
                emptied.rmdir()


def read_config(path: Path) -> Config:
    if not (path / CONFIG).is_file():
        raise InputError(
            f"there is no run at {path}: " + (f"it has no {CONFIG}" if path.exists() else "no such folder")
        )
    return stored_config(read_tables(path / CONFIG))


def has_own_config(path: Path) -> bool:
    """Whether this user wrote it, and nothing that names code has been changed in it since."""
    return is_own((path / CONFIG).read_text("utf-8"), read_config(path))


def write_config(path: Path, config: Config) -> None:
    if secrets := secrets_of(config):
        write_atomically(path / SECRETS, json.dumps(secrets).encode(), mode=0o600)
    write_atomically(path / CONFIG, as_text(config).encode())


def next_identity(path: Path, **facts: Any) -> dict[str, Any]:
    """The run's id and format, with one more start: this one, with its folder, machine, versions and `facts`."""
    identity: dict[str, Any] = {"format": FORMAT, "id": uuid.uuid4().hex, "starts": []}
    if (path / IDENTITY).exists():
        try:
            identity = json.loads((path / IDENTITY).read_bytes())
        except ValueError:
            raise InputError(f"{path / IDENTITY} is damaged. Delete it to go on without its history") from None
    if identity["format"] > FORMAT:
        raise InputError(f"{path} has format {identity['format']}, and this vmpo reads up to {FORMAT}. Upgrade it")
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES if _has(name)}
    if identity["starts"] and "command" in (last := identity["starts"][-1]):  # older releases recorded no end
        last.setdefault("ended", {"how": "killed"})
    start = {"time": now(), **facts, **place_of(path), "hardware": hardware(), "versions": versions}
    identity["starts"].append(start)
    return identity


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z")


def place_of(path: Path) -> dict[str, Any]:
    return {"folder": str(path.resolve()), "inode": path.stat().st_ino}


def is_at(path: Path, recorded: dict[str, Any]) -> bool:
    """Whether a `place_of` was this folder's. A rename keeps the inode, a restore the path, and a copy neither."""
    if "inode" not in recorded:  # the first release wrote down only run.dir
        original = Path(read_config(path).run.dir)
        return not (original / IDENTITY).exists() or original.samefile(path)
    return any(recorded[key] == value for key, value in place_of(path).items())


def starts(path: Path) -> list[dict[str, Any]]:
    """What run.json says of each. Older releases recorded less."""
    return json.loads((path / IDENTITY).read_bytes())["starts"] if (path / IDENTITY).exists() else []


def write_identity(path: Path, identity: dict[str, Any]) -> None:
    write_atomically(path / IDENTITY, json.dumps(identity, indent=2).encode())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Create the folder and hold it. The kernel lets go when this process dies, however it dies."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / LOCK).open("a")
    except OSError as error:
        raise InputError(f"run.dir {path} cannot be used: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is writing the run in {path}") from None
        except OSError as error:
            raise InputError(f"run.dir {path} cannot be locked ({error.strerror}). Use a local disk") from None
        yield


class Pinned:
    """The run folder as it was at the start, whatever the working folder or its name is by now."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._open = os.open(path, os.O_RDONLY)  # so that no other folder gets its inode
        weakref.finalize(self, os.close, self._open)

    def require(self) -> None:
        with suppress(OSError):
            if os.path.samestat(os.fstat(self._open), self.path.stat()):
                return
        raise SaveError(f"the run folder {self.path} was moved or deleted")


def _has(package: str) -> bool:
    """The inline backend works without Ray."""
    return any(distributions(name=package))
