"""The run folder: the names of its files, its config, and its write lock."""

import fcntl
import json
import os
import re
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vmpo.config import Config
from vmpo.config.loading import read_tables, stored_config
from vmpo.config.seal import as_text, is_own
from vmpo.config.secrets import SECRETS, secrets_of
from vmpo.errors import InputError, SaveError
from vmpo.system.files import PARTIAL, write_atomically

FORMAT = 2
CONFIG, HISTORY, METRICS, TIMELINE, LOCK = "config.toml", "run.json", "metrics.jsonl", "timeline.jsonl", ".lock"
BEST = "checkpoints/best.pt"
CURVE_WEIGHTS = "curve"  # a run that has this folder keeps weights there, for `vmpo compare` to score afterwards
# These patterns are strict, so that they match none of the files that a user may add.
EVENTS = "events.out.tfevents." + "[0-9]" * 10 + "." + "[0-9a-f]" * 8
ROUNDS = "checkpoints/round-" + "[0-9]" * 9 + ".pt"
SNAPSHOTS = "checkpoints/snapshot-" + "[0-9]" * 12 + ".pt"
FORMER_BESTS = "checkpoints/former-best-" + "[0-9]" * 9 + "-" + "[0-9a-f]" * 4 + ".pt"
LOGS = (METRICS, TIMELINE, EVENTS)
_BEFORE_THE_CONFIG = (LOCK, SECRETS, SECRETS + PARTIAL, CONFIG + PARTIAL)


def fresh_path(env_id: str) -> Path:
    """A new folder under runs/. A random suffix separates runs that start in the same second."""
    name = re.sub(r"[^\w.-]+", "-", env_id)[:100]
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")


def has_trained(run: Path) -> bool:
    return (run / METRICS).exists() and (run / METRICS).stat().st_size > 0


def require_empty(path: Path, name: str = "run.dir") -> None:
    """Refuse a folder that is in use. Files left by a run killed before it wrote its config are ignored."""
    try:
        is_used = path.exists() and any(each.name not in _BEFORE_THE_CONFIG for each in path.iterdir())
    except OSError as error:
        raise InputError(f"{name} {path} cannot be used: {error.strerror}") from None
    if is_used:
        hint = ", or continue it with `vmpo resume`" if (path / CONFIG).exists() else ""
        raise InputError(f"{name} {path} already holds files. Choose another folder{hint}")


def require_known_format(number: int, path: Path) -> None:
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, and this vmpo reads up to {FORMAT}. Upgrade it")


def clear_if_untrained(run: Path) -> None:
    """Remove the files of a new run that was refused before its first round."""
    if not has_trained(run):
        for pattern in (CONFIG, SECRETS, HISTORY, LOCK, ROUNDS, *LOGS):
            for file in run.glob(pattern):
                file.unlink()
        for emptied in (run / "checkpoints", run):
            with suppress(OSError):
                emptied.rmdir()


def read_config(run: Path) -> Config:
    if not (run / CONFIG).is_file():
        raise InputError(f"there is no run at {run}: " + (f"it has no {CONFIG}" if run.exists() else "no such folder"))
    return stored_config(read_tables(run / CONFIG))


def has_own_config(run: Path) -> bool:
    """Whether this user wrote the config, and no setting that names code has been changed since."""
    return is_own((run / CONFIG).read_text("utf-8"), read_config(run))


def write_config(run: Path, config: Config) -> None:
    if secrets := secrets_of(config):
        write_atomically(run / SECRETS, json.dumps(secrets).encode(), mode=0o600)
    write_atomically(run / CONFIG, as_text(config).encode())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Create the folder and lock it. The kernel releases the lock when this process dies, however it dies."""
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


def is_locked(run: Path) -> bool:
    """Whether a process is writing the run now."""
    with suppress(OSError), (run / LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class PinnedFolder:
    """The run folder as it was at the start, even if the working folder changes or another folder takes its name."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self._descriptor = os.open(path, os.O_RDONLY)  # held open, so that no other folder gets its inode
        weakref.finalize(self, os.close, self._descriptor)

    def require_in_place(self) -> None:
        with suppress(OSError):
            if os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                return
        raise SaveError(f"the run folder {self.path} was moved or deleted")
