"""File writes that leave the previous contents intact if they fail."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vmpo.errors import SaveError

PARTIAL = ".partial"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` into an error that names the file and the cause, such as a full disk."""
    try:
        yield
    except OSError as error:
        raise SaveError(f"cannot write {path}: {error.strerror}. What was saved before is intact") from None


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    with _writing(path), path.open("a+b") as file:
        yield file


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
