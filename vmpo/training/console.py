"""A console that is closed, full or no longer read stops nothing: not vmpo's own lines, nor an env's."""

import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from vmpo.errors import silence

_READER_SECONDS = 5.0


@contextmanager
def forgiving_console() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere:  # Python has None for a stream that was closed from the start
        out, err = (_Forgiving(stream or nowhere) for stream in (sys.stdout, sys.stderr))
        with redirect_stdout(out), redirect_stderr(err):
            yield


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._unread = stream, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):  # not every stream is a file
            self._unread = not select.select([], [self._stream], [], 0 if self._unread else _READER_SECONDS)[1]
        if not self._unread:
            try:
                self._stream.write(text)
                self._stream.flush()
            except OSError:
                silence(self._stream)
            except ValueError:  # closed, or it cannot encode this
                pass
        return len(text)

    def flush(self) -> None:
        """Every write has done so."""
