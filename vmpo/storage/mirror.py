"""A copy of the run folder at an fsspec URL, kept up to date in the background. It has one writer at a time."""

import json
import logging
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from vmpo.errors import InputError, SaveError
from vmpo.redaction import redacted
from vmpo.storage.folder import BEST, CONFIG, FORMER_BESTS, HISTORY, LOGS, ROUNDS, SNAPSHOTS, has_trained
from vmpo.storage.history import History, is_at, read_history
from vmpo.storage.log_parts import part_name, whole_name
from vmpo.storage.remote import MIRRORED, WRITTEN, Remote, matches, newest_round, without_foreign_rounds
from vmpo.system.files import PARTIAL

_PERIOD = 5.0
_CHECK_SECONDS = 15.0
_LAST_COPY_SECONDS = 30.0  # the final copy gives up after this long with no file sent
_SLOWEST_LINK = 100_000  # bytes a second
_FULL_PART, _LARGEST_PART = 2**18, 2**23  # a log's last part is sent again and again until it is full
_COMPARED = 2**16
_OWN = (HISTORY, CONFIG, *LOGS, ROUNDS, SNAPSHOTS, FORMER_BESTS, BEST)
log = logging.getLogger(__name__)


class Mirror:
    """Only the mirror's own thread talks to the remote, so an outage never stalls training."""

    def __init__(self, url: str, folder: Path, history: History, has_worked: bool) -> None:
        """Refuses a URL that belongs to another run, and one that cannot be written unless it `has_worked` before."""
        self.url, self.folder, self.history = url, folder.absolute(), history
        self._remote, self._has_worked, self._claimed = Remote(url), has_worked, False
        if self._remote.is_local and Path(self._remote.root).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"run.mirror {url} lies inside the run folder")
        self._names_at_start = set(self._local_files())
        self._sent: dict[str, tuple[int, int]] = {}  # each file's modification time and size when it was sent
        self._problem: Exception | None = TimeoutError(f"no answer in {_CHECK_SECONDS:g} s")
        self._closing, self._given_up = threading.Event(), threading.Event()
        self._sent_at, self._bytes_under_way = 0.0, 0
        self._checker = threading.Thread(target=self._check, name="mirror", daemon=True)
        self._copier = threading.Thread(target=self._keep_copying, name="mirror", daemon=True)
        self._checker.start()
        self._checker.join(_CHECK_SECONDS)
        if isinstance(self._problem, InputError):
            raise self._problem
        if self._problem and not has_worked:
            raise InputError(f"run.mirror {url} cannot be written: {self._problem}")

    def __enter__(self) -> None:
        self._copier.start()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._sent_at = time.monotonic()
        self._closing.set()
        while self._copier.is_alive():
            if time.monotonic() - self._sent_at > _LAST_COPY_SECONDS + self._bytes_under_way / _SLOWEST_LINK:
                break
            self._copier.join(0.1)
        is_behind = self._copier.is_alive() or self._problem
        self._given_up.set()
        if is_behind:
            message = (
                f"the mirror at {self.url} is not up to date ({self._problem or 'it does not answer'}). "
                f"The whole run is only in {self.folder}. Keep that folder: resuming it copies the rest"
            )
            if failure is None:
                raise SaveError(message)
            log.warning("warning: %s", redacted(message))

    def _check(self) -> None:
        try:
            self._claim(self._remote.sizes())
            self._remote.put("trial" + PARTIAL, b"")
            self._remote.remove("trial" + PARTIAL)
            self._problem = None
        except Exception as error:  # each file system has errors of its own
            self._problem = error

    def _keep_copying(self) -> None:
        self._checker.join()
        warned = False
        while not self._given_up.is_set():
            is_last = self._closing.is_set()
            try:
                self._copy()
                self._problem, warned = None, False
            except Exception as error:
                was_pruned = isinstance(error, FileNotFoundError) and self.folder in Path(error.filename or "").parents
                if not (warned or is_last or was_pruned):
                    log.warning("warning: %s. Training goes on", redacted(f"cannot copy to {self.url} ({error})"))
                    warned = True
                self._problem = error
            if is_last and isinstance(self._problem, InputError | None):
                return
            (self._given_up if is_last else self._closing).wait(_PERIOD)

    def _claim(self, held: dict[str, int]) -> History:
        """Check that this start may write to the mirror, and return its run.json. Another may take over any time."""
        theirs = self._remote.history() if HISTORY in held else {}  # it has none if it is new, or was wiped
        has_strays = not self._claimed and any(not (self._has_worked and matches(name, *MIRRORED)) for name in held)
        if theirs.get("id") != self.history["id"] and (HISTORY in held or has_strays):
            raise InputError(f"run.mirror {self.url} already holds files that are not this run's")
        if theirs:
            is_ahead = newest_round(without_foreign_rounds(held, theirs)) > newest_round(self._names_at_start)
            if (is_ahead and not self._claimed) or _starts(theirs) != _starts(self.history)[: len(theirs["starts"])]:
                raise InputError(f"run.mirror {self.url} holds a later state of this run. Resume from that URL")
            fetched = self.history.get("fetched", {})
            takes_over = fetched.get("from") == self._remote.address and is_at(self.folder, fetched)
            if not (self._claimed or takes_over or is_at(self.folder, theirs["starts"][-1])):
                raise InputError(
                    f"run.mirror {self.url} belongs to the folder that this one is a copy of. Give the copy another "
                    "--run.mirror, or '' for none. To take the mirror over, resume from its URL"
                )
        self._claimed = True
        return theirs

    def _copy(self) -> None:
        """One pass over the folder."""
        theirs = self._claim(sizes := self._remote.sizes())
        if not has_trained(self.folder):  # a start that is refused must leave the URL free
            return
        if (ours := read_history(self.folder))["id"] != self.history["id"]:
            raise InputError(f"{self.folder} no longer holds this run")
        held: defaultdict[str, dict[str, int]] = defaultdict(dict)  # the sizes of each file's parts
        for name, size in sizes.items():
            held[whole_name(name)][name] = size
        with ExitStack() as stack:
            local = self._local_files()
            if not (newest := newest_round(local)):
                raise InputError(f"{self.folder} holds no checkpoint")
            # These are opened first, so that pruning cannot take them away while a slow link sends the logs.
            opened = {name: stack.enter_context(self._open(name)) for name in local if matches(name, ROUNDS, BEST)}
            # An earlier release kept no list, so there the files that the folder has too count as written.
            written = (held.keys() & theirs.get(WRITTEN, self._names_at_start)) | (local.keys() - held) | {newest}
            self._record(ours, written, theirs)
            for name, stamp in local.items():
                is_current = self._sent.get(name) == stamp and sum(held[name].values()) == stamp[1]
                if not is_current and (name in written or matches(name, *_OWN)):
                    with opened.get(name) or self._open(name) as file:
                        self._send(name, file, held[name])
                    self._sent[name] = stamp
        if pruned := {name for name in written - local.keys() if self._was_pruned(name, newest)}:
            theirs = self._claim(self._remote.sizes())  # sending may have taken long
            for name in pruned:
                self._remote.remove(name)
            self._record(ours, written - pruned, theirs)

    def _local_files(self) -> dict[str, tuple[int, int]]:
        """Each file's modification time and size, in copying order. Skips a user's folders and broken links."""
        paths = [path for pattern in MIRRORED[1:] for path in sorted(self.folder.glob(pattern), reverse=True)]
        named = {path.relative_to(self.folder).as_posix(): path for path in paths}
        status = {name: path.stat() for name, path in named.items() if matches(name, *_OWN) or path.is_file()}
        return {name: (each.st_mtime_ns, each.st_size) for name, each in status.items()}

    def _open(self, name: str) -> BinaryIO:
        return (self.folder / name).open("rb")

    def _record(self, ours: History, written: set[str], theirs: History) -> None:
        """List the written files in the mirror's run.json, so that any later start can tell them from a user's."""
        if (history := ours | {WRITTEN: sorted(written)}) != theirs:
            self._put(HISTORY, json.dumps(history, indent=2).encode())

    def _was_pruned(self, name: str, newest: str) -> bool:
        """Whether the run itself can have removed a file. Any other file that the folder loses stays in the mirror."""
        if matches(name, ROUNDS):
            return name < newest or (self.folder / name).with_suffix(".damaged").exists()
        return matches(name, FORMER_BESTS)

    def _send(self, name: str, file: BinaryIO, held: dict[str, int]) -> None:
        """Upload what the mirror lacks of a file. `held` has the size of each part that is already there."""
        size, start, is_log = file.seek(0, os.SEEK_END), 0, matches(name, *LOGS)
        kept = held if (is_log or held.get(name) == size) and self._holds_the_start_of(file, held) else {}
        if not is_log:
            if not kept:
                file.seek(0)
                self._put(name, file.read())
        elif self._remote.is_local:
            with self._sending(size - kept.get(name, 0)), Path(self._remote.path(name)).open("ab") as copy:
                copy.truncate(file.seek(kept.get(name, 0)))
                shutil.copyfileobj(file, copy)
        else:
            while (part := kept.get(part_name(name, start), 0)) >= _FULL_PART:
                start += part
            for stale in sorted((each for each in held if each > part_name(name, start)), reverse=True):
                self._remote.remove(stale)
            for offset in range(file.seek(start), size, _LARGEST_PART):
                self._put(part_name(name, offset), file.read(_LARGEST_PART))

    def _holds_the_start_of(self, file: BinaryIO, held: dict[str, int]) -> bool:
        """Compare only the end of the mirror's copy: a checkpoint ends in checksums, and log lines all differ."""
        if not held or not (length := min(held[last := max(held)], _COMPARED)):
            return False
        file.seek(sum(held.values()) - length)
        return file.read(length) == self._remote.files.cat_file(self._remote.path(last), start=held[last] - length)

    def _put(self, name: str, data: bytes) -> None:
        with self._sending(len(data)):
            self._remote.put(name, data)

    @contextmanager
    def _sending(self, size: int) -> Iterator[None]:
        self._bytes_under_way = size
        try:
            yield
            self._sent_at = time.monotonic()
        finally:
            self._bytes_under_way = 0


def _starts(history: History) -> list[History]:
    """The history's starts without what is added to them later, which may never have reached the mirror."""
    return [
        {key: value for key, value in start.items() if key not in ("chosen", "ended")} for start in history["starts"]
    ]
