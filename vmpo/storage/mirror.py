"""A copy of the run folder at an fsspec URL, kept up in the background. It has one writer at a time."""

import json
import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from vmpo.errors import InputError, SaveError
from vmpo.storage.folder import CONFIG, IDENTITY, has_trained, is_at
from vmpo.storage.growing import PART, extend_in_parts, extend_in_place
from vmpo.storage.remote import FILES, GROWING, Remote, matches

_PERIOD = 5.0
_CHECK_SECONDS = 15.0
_LAST_COPY_SECONDS = 30.0  # without a file getting through
_SLOWEST_LINK = 100_000  # bytes a second
_COMPARED = 2**16  # a checkpoint ends with the checksums of all that it holds
_ROUND = "checkpoints/round-"
_NEVER_REMOVED = (CONFIG, "metrics.jsonl", "checkpoints/best.pt")
log = logging.getLogger(__name__)


class Mirror:
    """Only its own thread talks to the remote, so one that is down never stalls training."""

    def __init__(self, url: str, folder: Path, identity: dict[str, Any], known: bool) -> None:
        """Refuses a URL that is another's, and one that cannot be written, unless it is `known` to have worked."""
        self.url, self.folder, self.identity = url, folder.absolute(), identity
        self._remote, self._known = Remote(url), known
        if self._remote.is_local and Path(self._remote.root).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"run.mirror {url} lies inside the run folder")
        self._first_newest = _newest(path.relative_to(folder).as_posix() for path in folder.glob(f"{_ROUND}*.pt"))
        self._claimed = False
        self._copied: dict[str, tuple[int, int]] = {}  # each file's time and size when it was sent
        self._problem: Exception | None = TimeoutError(f"no answer in {_CHECK_SECONDS:g} s")
        self._checked, self._started, self._closing, self._given_up = (threading.Event() for _ in range(4))
        self._sent_at, self._under_way = 0.0, 0
        self._thread = threading.Thread(target=self._work, name="mirror", daemon=True)
        self._thread.start()
        self._checked.wait(_CHECK_SECONDS)
        if isinstance(self._problem, InputError):
            raise self._problem
        if self._problem and not known:
            raise InputError(f"run.mirror {url} cannot be written: {self._problem}")

    def __enter__(self) -> None:
        self._started.set()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._sent_at = time.monotonic()
        self._closing.set()
        while self._thread.is_alive():
            if time.monotonic() - self._sent_at > _LAST_COPY_SECONDS + self._under_way / _SLOWEST_LINK:
                break
            self._thread.join(0.1)
        behind = self._thread.is_alive() or self._problem
        self._given_up.set()
        if behind:
            message = (
                f"the mirror at {self.url} is not up to date ({self._problem or 'it does not answer'}). "
                f"The whole run is only in {self.folder}. Keep that folder: resuming it copies the rest"
            )
            if failure is None:
                raise SaveError(message)
            log.warning("warning: %s", message)

    def _work(self) -> None:
        try:
            self._claim(self._remote.sizes())
            self._remote.try_writing()
            self._problem = None
        except Exception as error:  # each file system has errors of its own
            self._problem = error
        self._checked.set()
        self._started.wait()
        warned = False
        while not self._given_up.is_set():
            last = self._closing.is_set()
            try:
                whole = self._copy()
                self._problem, warned = None, False
            except Exception as error:
                if not warned and not last:
                    log.warning("warning: cannot copy to %s (%s). Training goes on", self.url, error)
                self._problem, whole, warned = error, False, True
            if last and (whole or isinstance(self._problem, InputError)):
                return
            (self._given_up if last else self._closing).wait(_PERIOD)

    def _claim(self, held: dict[str, int]) -> None:
        """Raise unless this start may write there. Asked before every pass, since another may take it over."""
        if IDENTITY not in held:  # new, or wiped
            if not self._claimed and any(not (self._known and matches(name, FILES)) for name in held):
                raise InputError(f"run.mirror {self.url} already holds files that are not this run's")
        else:
            theirs, ours = self._remote.identity(), self.identity["starts"]
            if theirs.get("id") != self.identity["id"]:
                raise InputError(f"run.mirror {self.url} already holds files that are not this run's")
            further = not self._claimed and _newest(held) > self._first_newest
            if further or theirs["starts"] != ours[: len(theirs["starts"])]:
                raise InputError(f"run.mirror {self.url} holds a later state of this run. Resume from that URL")
            fetched = self.identity.get("fetched", {})
            takes_over = fetched.get("from") == self._remote.address and is_at(self.folder, fetched)
            if not (self._claimed or takes_over or is_at(self.folder, theirs["starts"][-1])):
                raise InputError(
                    f"run.mirror {self.url} belongs to the folder that this one is a copy of. Give the copy another "
                    "--run.mirror, or '' for none. To take the mirror over, resume from its URL"
                )
        self._claimed = True

    def _copy(self) -> bool:
        """One pass. Returns whether it went through."""
        self._claim(held := self._remote.sizes())
        if not has_trained(self.folder):  # a start that is refused must leave the URL free
            return True
        with ExitStack() as stack:
            # Opened before any is read: a checkpoint then outlasts its pruning, however slow the link,
            # and the metrics, which are read later, reach at least as far as it does.
            files: dict[str, BinaryIO] = {}
            for path in (path for pattern in FILES for path in sorted(self.folder.glob(pattern), reverse=True)):
                try:
                    files[path.relative_to(self.folder).as_posix()] = stack.enter_context(path.open("rb"))
                except FileNotFoundError:  # replaced this very moment
                    return False
            if IDENTITY not in files or json.load(files[IDENTITY])["id"] != self.identity["id"]:
                raise InputError(f"{self.folder} no longer holds this run")
            if not (newest := _newest(files)):
                raise InputError(f"{self.folder} holds no checkpoint")
            for name, file in files.items():
                self._send(name, file, held)
        for name in held:
            if matches(name, FILES) and name.partition(PART)[0] not in files and self._is_obsolete(name, newest):
                self._remote.files.rm_file(self._remote.path(name))
        self._copied = {name: self._copied[name] for name in files}
        return True

    def _is_obsolete(self, name: str, newest: str) -> bool:
        """Whether the run itself can have removed a file. What the folder lost otherwise stays in the mirror."""
        if name.startswith(_ROUND):
            return name < newest or (self.folder / name).with_suffix(".damaged").exists()
        return not matches(name, _NEVER_REMOVED)

    def _send(self, name: str, file: BinaryIO, held: dict[str, int]) -> None:
        """If it has changed here, or is no longer whole there."""
        remote, status = self._remote, os.fstat(file.fileno())
        sizes = {remote.path(each): size for each, size in held.items() if each.partition(PART)[0] == name}
        stamp = status.st_mtime_ns, status.st_size
        if self._copied.get(name) == stamp and sum(sizes.values()) == status.st_size:
            return
        path = remote.path(name)
        if not matches(name, GROWING):
            file.seek(0)
            data = file.read()
            end = max(len(data) - _COMPARED, 0)
            if sizes.get(path) != len(data) or remote.files.cat_file(path, start=end) != data[end:]:
                self._put(path, data)
        elif remote.is_local:
            with self._sending(max(status.st_size - sizes.get(path, 0), 0)):
                extend_in_place(Path(path), file)
        else:
            extend_in_parts(remote.files, path, file, sizes, self._put)
        self._copied[name] = stamp

    def _put(self, path: str, data: bytes) -> None:
        with self._sending(len(data)):
            self._remote.put(path, data)

    @contextmanager
    def _sending(self, size: int) -> Iterator[None]:
        self._under_way = size
        try:
            yield
            self._sent_at = time.monotonic()
        finally:
            self._under_way = 0


def _newest(names: Iterable[str]) -> str:
    return max((name for name in names if name.startswith(_ROUND)), default="")
