"""A copy of the run folder at an fsspec URL, kept up in the background."""

import json
import logging
import os
import threading
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from vmpo.errors import InputError
from vmpo.storage.files import PARTIAL
from vmpo.storage.folder import CONFIG, IDENTITY, has_trained
from vmpo.storage.metrics import EVENTS

# In the order of copying: metrics before checkpoints, so that no checkpoint is ahead of its curve.
_FILES = (IDENTITY, CONFIG, "*.jsonl", EVENTS, "checkpoints/*.pt")
_PERIOD = 5.0
_CHECK_SECONDS = 5.0
_LAST_COPY_SECONDS = 30.0
log = logging.getLogger(__name__)


def is_url(run: str | Path) -> bool:
    return "://" in str(run)


def download(url: str, folder: Path) -> None:
    """Copy a mirrored run into a local folder."""
    remote, root = _open(url)
    try:
        names = _listing(remote, root)
        if CONFIG not in names:
            raise InputError(f"there is no run at {url}")
        for name in sorted(names, key=lambda name: name == CONFIG):  # the config last: it makes the folder a run
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            remote.get_file(f"{root}/{name}", str(folder / name))
    except InputError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise InputError(f"cannot fetch {url}: {error}") from None


class Mirror:
    """Only its own thread talks to the remote, so one that is down never stalls training."""

    def __init__(self, url: str, folder: Path, identity: dict[str, Any]) -> None:
        """Refuses a URL that holds something else, if it answers soon enough. It is never overwritten."""
        self.url, self.folder, self.identity = url, folder, identity
        self._remote, self._root = _open(url)
        if "file" in self._remote.protocol and Path(self._root).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"run.mirror {url} lies inside the run folder")
        self._copied: dict[str, tuple[int, int] | None] | None = None  # None until the remote is known to be ours
        self._first_rounds = [path.stem for path in folder.glob("checkpoints/round-*")]
        self._problem: Exception | None = None
        self._checked, self._started, self._closing = (threading.Event() for _ in range(3))
        self._thread = threading.Thread(target=self._work, name="mirror", daemon=True)
        self._thread.start()
        self._checked.wait(_CHECK_SECONDS)
        if isinstance(self._problem, InputError):
            raise self._problem

    def __enter__(self) -> None:
        self._started.set()

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(_LAST_COPY_SECONDS)
        if self._thread.is_alive() or self._problem:
            log.warning("warning: the mirror at %s is not up to date. The whole run is in %s", self.url, self.folder)

    def _work(self) -> None:
        try:
            self._claim()
        except Exception as error:
            self._problem = error
        self._checked.set()
        self._started.wait()
        warned, last = False, False
        while not last:
            last = self._closing.is_set()
            try:
                self._copy()
                self._problem, warned = None, False
            except Exception as error:  # each file system has errors of its own
                if not warned:
                    log.warning("warning: cannot copy to %s (%s). Training goes on", self.url, error)
                self._problem, warned = error, True
            self._closing.wait(_PERIOD)

    def _claim(self) -> dict[str, tuple[int, int] | None]:
        if self._copied is None:
            self._remote.invalidate_cache()
            held = [name for name in self._remote.find(self._root) if not name.endswith(PARTIAL)]
            names = _listing(self._remote, self._root)
            theirs = json.loads(self._remote.cat_file(f"{self._root}/{IDENTITY}")) if IDENTITY in names else {}
            if held and theirs.get("id") != self.identity["id"]:
                raise InputError(f"run.mirror {self.url} already holds files that are not this run's")
            rounds = [PurePosixPath(name).stem for name in names if name.startswith("checkpoints/round-")]
            further = max(rounds, default="") > max(self._first_rounds, default="")
            if held and (further or theirs["starts"] != self.identity["starts"][:-1][: len(theirs["starts"])]):
                raise InputError(f"run.mirror {self.url} holds a later state of this run. Resume from that URL")
            self._copied = dict.fromkeys(names)
        return self._copied

    def _copy(self) -> None:
        copied = self._claim()
        if not has_trained(self.folder):  # a start that is refused must leave the URL free
            return
        with ExitStack() as stack:
            # Opened before any is read: a checkpoint then outlasts its pruning, however slow the link,
            # and the metrics, which are read later, reach at least as far as it does.
            files = {}
            for path in (path for pattern in _FILES for path in sorted(self.folder.glob(pattern), reverse=True)):
                try:
                    files[path.relative_to(self.folder).as_posix()] = stack.enter_context(path.open("rb"))
                except FileNotFoundError:  # replaced this very moment
                    return
            for name, file in files.items():
                status = os.fstat(file.fileno())
                if copied.get(name) != (stamp := (status.st_mtime_ns, status.st_size)):
                    self._put(f"{self._root}/{name}", file.read())
                    copied[name] = stamp
        for name in copied.keys() - files.keys():
            if self._remote.exists(f"{self._root}/{name}"):
                self._remote.rm_file(f"{self._root}/{name}")
            del copied[name]

    def _put(self, path: str, data: bytes) -> None:
        if self._remote.async_impl:  # an object store, where a write is whole or nothing
            self._remote.pipe_file(path, data)
            return
        self._remote.makedirs(str(PurePosixPath(path).parent), exist_ok=True)
        self._remote.pipe_file(path + PARTIAL, data)
        self._remote.mv(path + PARTIAL, path)


def _open(url: str) -> tuple[Any, str]:
    try:
        remote, root = fsspec.core.url_to_fs(url, skip_instance_cache=True)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"cannot use {url}: {error}") from None
    return remote, root.rstrip("/")


def _listing(remote: Any, root: str) -> list[str]:
    """The run's own files at the remote, relative to its root."""
    names = [PurePosixPath(path.removeprefix(root).lstrip("/")) for path in remote.find(root)]
    return [
        str(name)
        for name in names
        if name.suffix != PARTIAL and any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in _FILES)
    ]
