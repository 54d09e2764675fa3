"""A copy of the run folder at an fsspec URL, kept up in the background. It has one writer at a time."""

import json
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from vmpo.errors import InputError, SaveError
from vmpo.redaction import redacted
from vmpo.storage.checkpoints import FORMER_BEST
from vmpo.storage.events import EVENTS
from vmpo.storage.folder import CONFIG, IDENTITY, has_trained, is_at
from vmpo.storage.growing import OWN_LOGS, extend_in_parts, extend_in_place, whole_name
from vmpo.storage.remote import FILES, GROWING, ROUND, WRITTEN, Remote, matches, newest_round, up_to_own_newest

_PERIOD = 5.0
_CHECK_SECONDS = 15.0
_LAST_COPY_SECONDS = 30.0  # without a file getting through
_SLOWEST_LINK = 100_000  # bytes a second
_COMPARED = 2**16  # a checkpoint ends with the checksums of all that it holds
_FORMER_BEST = f"checkpoints/{FORMER_BEST}"
_OWN = (IDENTITY, CONFIG, *OWN_LOGS, ROUND, _FORMER_BEST, "checkpoints/best.pt")
log = logging.getLogger(__name__)


class Mirror:
    """Only its own thread talks to the remote, so one that is down never stalls training."""

    def __init__(self, url: str, folder: Path, identity: dict[str, Any], known: bool) -> None:
        """Refuses a URL that is another's, and one that cannot be written, unless it is `known` to have worked."""
        self.url, self.folder, self.identity = url, folder.absolute(), identity
        self._remote, self._known = Remote(url), known
        if self._remote.is_local and Path(self._remote.root).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"run.mirror {url} lies inside the run folder")
        self._copied = dict.fromkeys(self._names(), (-1, -1))  # each file's time and size when it was sent
        self._first_newest, self._claimed = newest_round(self._copied), False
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
            log.warning("warning: %s", redacted(message))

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
                    log.warning("warning: %s. Training goes on", redacted(f"cannot copy to {self.url} ({error})"))
                self._problem, whole, warned = error, False, True
            if last and (whole or isinstance(self._problem, InputError)):
                return
            (self._given_up if last else self._closing).wait(_PERIOD)

    def _claim(self, held: dict[str, int]) -> dict[str, Any]:
        """The mirror's run.json, if this start may write there. Asked in every pass, since another may take it over."""
        theirs: dict[str, Any] = {}
        if IDENTITY not in held:  # new, or wiped
            if not self._claimed and any(not (self._known and matches(name, FILES)) for name in held):
                raise InputError(f"run.mirror {self.url} already holds files that are not this run's")
        else:
            theirs, ours = self._remote.identity(), _starts(self.identity)
            if theirs.get("id") != self.identity["id"]:
                raise InputError(f"run.mirror {self.url} already holds files that are not this run's")
            further = not self._claimed and newest_round(up_to_own_newest(held, theirs)) > self._first_newest
            if further or _starts(theirs) != ours[: len(theirs["starts"])]:
                raise InputError(f"run.mirror {self.url} holds a later state of this run. Resume from that URL")
            fetched = self.identity.get("fetched", {})
            takes_over = fetched.get("from") == self._remote.address and is_at(self.folder, fetched)
            if not (self._claimed or takes_over or is_at(self.folder, theirs["starts"][-1])):
                raise InputError(
                    f"run.mirror {self.url} belongs to the folder that this one is a copy of. Give the copy another "
                    "--run.mirror, or '' for none. To take the mirror over, resume from its URL"
                )
        self._claimed = True
        return theirs

    def _copy(self) -> bool:
        """One pass. Returns whether it went through."""
        theirs = self._claim(held := self._remote.sizes())
        if not has_trained(self.folder):  # a start that is refused must leave the URL free
            return True
        with ExitStack() as stack:
            # Opened before any is read: a checkpoint then outlasts its pruning, however slow the link,
            # and the metrics, which are read later, reach at least as far as it does.
            try:
                files = {name: stack.enter_context((self.folder / name).open("rb")) for name in self._names()}
            except FileNotFoundError:  # replaced this very moment
                return False
            if IDENTITY not in files or (ours := json.load(files.pop(IDENTITY)))["id"] != self.identity["id"]:
                raise InputError(f"{self.folder} no longer holds this run")
            if not (newest := newest_round(files)):
                raise InputError(f"{self.folder} holds no checkpoint")
            # An earlier release kept no list, so there the files that the folder has too count as written.
            there = set(map(whole_name, held))
            written = there.intersection(theirs.get(WRITTEN, self._copied)) | (files.keys() - there) | {newest}
            self._record(ours, written, theirs)
            for name, file in files.items():
                if name in written or matches(name, _OWN):
                    self._send(name, file, held)
        if pruned := {name for name in written - files.keys() if self._is_obsolete(name, newest)}:
            theirs = self._claim(self._remote.sizes())  # sending may have taken long
            for name in held:
                if whole_name(name) in pruned:
                    self._remote.files.rm_file(self._remote.path(name))
            self._record(ours, written - pruned, theirs)
        self._copied = {name: stamp for name, stamp in self._copied.items() if name in files}
        return True

    def _names(self) -> Iterator[str]:
        """In the order of copying. What a user adds may be a folder, or a link to a checkpoint that has gone."""
        for pattern in FILES:
            for path in sorted(self.folder.glob(pattern), reverse=True):
                if matches(name := path.relative_to(self.folder).as_posix(), _OWN) or path.is_file():
                    yield name

    def _record(self, ours: dict[str, Any], written: set[str], theirs: dict[str, Any]) -> None:
        """Keep the list in the mirror, so that a later start from any folder can tell its files from a user's."""
        if (identity := ours | {WRITTEN: sorted(written)}) != theirs:
            self._put(self._remote.path(IDENTITY), json.dumps(identity, indent=2).encode())

    def _is_obsolete(self, name: str, newest: str) -> bool:
        """Whether the run itself can have removed a file. What the folder lost otherwise stays in the mirror."""
        if matches(name, [ROUND]):
            return name < newest or (self.folder / name).with_suffix(".damaged").exists()
        return matches(name, ["timeline.jsonl", EVENTS, _FORMER_BEST])

    def _send(self, name: str, file: BinaryIO, held: dict[str, int]) -> None:
        """If it has changed here, or is no longer whole there."""
        remote, status = self._remote, os.fstat(file.fileno())
        sizes = {remote.path(each): size for each, size in held.items() if whole_name(each) == name}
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


def _starts(identity: dict[str, Any]) -> list[dict[str, Any]]:
    """Without how each ended, which is written later and may never have reached the mirror."""
    return [{key: value for key, value in start.items() if key != "ended"} for start in identity["starts"]]
