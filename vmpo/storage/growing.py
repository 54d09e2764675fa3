"""Mirror a file that changes only near its end, at the cost of what is new.

A local folder's copy is extended in place. An object store cannot append, so there the file goes on in parts:
NAME, then NAME.from-OFFSET for each place at which another begins.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from vmpo.storage.events import EVENTS

OWN_LOGS = ("metrics.jsonl", "timeline.jsonl", EVENTS)
_PART = ".from-"
_FULL_PART, _LARGEST_PART = 2**18, 2**23
_COMPARED = 4096  # an edit shifts all that follows it, so equal ends mean equal beginnings


def whole_name(name: str) -> str:
    """Of the file that a part continues. Any other name stays as it is."""
    return re.sub(re.escape(_PART) + "[0-9]{15}$", "", name)


def extend_in_place(copy: Path, file: BinaryIO) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.touch()
    with copy.open("r+b") as other:
        end = other.seek(0, os.SEEK_END)
        while end and _before(other, end) != _before(file, end):
            end = max(end - _FULL_PART, 0)
        file.seek(end)
        other.seek(end)
        shutil.copyfileobj(file, other)
        other.truncate()


def extend_in_parts(
    remote: Any, path: str, file: BinaryIO, sizes: Mapping[str, int], put: Callable[[str, bytes], None]
) -> None:
    """`sizes` has those of the parts that the remote holds, by path."""
    borders = [0]
    while (size := sizes.get(_part(path, borders[-1]), 0)) >= _FULL_PART:
        borders.append(borders[-1] + size)
    start = borders.pop()
    while borders:
        size = start - borders[-1]
        if remote.cat_file(_part(path, borders[-1]), start=size - _COMPARED, end=size) == _before(file, start):
            break
        start = borders.pop()
    for stale in sorted(sizes, reverse=True):
        if stale > _part(path, start):
            remote.rm_file(stale)
    file.seek(start)
    while True:
        put(_part(path, start), data := file.read(_LARGEST_PART))
        if len(data) < _LARGEST_PART:
            return
        start += len(data)


def parts_of(path: Path) -> Iterator[Path]:
    """Those that follow a file in a plain copy of an object store."""
    end = path.stat().st_size
    while end and (part := Path(_part(str(path), end))).exists() and (size := part.stat().st_size):
        yield part
        end += size


def join_parts(run: Path) -> None:
    """A part that continues nothing is removed only if it is of one of the run's own logs."""
    for part in sorted(run.glob("?*" + _PART + "[0-9]" * 15)):
        path = run / whole_name(part.name)
        if path.is_file() and part == next(parts_of(path), None):
            with path.open("ab") as whole:
                whole.write(part.read_bytes())
            part.unlink()
        elif any(map(path.match, OWN_LOGS)):
            part.unlink()


def _part(path: str, offset: int) -> str:
    return f"{path}{_PART}{offset:015d}" if offset else path


def _before(file: BinaryIO, end: int) -> bytes:
    return file.read(end - file.seek(max(end - _COMPARED, 0)))
