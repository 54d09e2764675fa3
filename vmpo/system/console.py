"""Keep a console that is closed, full or unread from stopping a run, whether vmpo or an env is printing."""

import atexit
import ctypes
import io
import os
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from vmpo.errors import silence

_READER_SECONDS = 5.0
_NEVER_BLOCKS = 128  # characters, in a pipe that has room


@contextmanager
def forgiving_console() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere:  # Python has None for a stream that was closed from the start
        streams: list[Any] = [sys.stdout or nowhere, sys.stderr or nowhere]
        out, err = (each if isinstance(each, _Forgiving) else _Forgiving(each) for each in streams)
        with redirect_stdout(out), redirect_stderr(err):
            yield


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Reserve stdout for a result. What Python, C or a child prints in this block, or at exit, goes to stderr."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
        atexit.register(os.dup2, 2, 1)  # the last to be registered runs first


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._unread = stream, False
        self._writer: threading.Thread | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            if isinstance(self._stream, io.TextIOWrapper) and self._stream.isatty():
                self._to_terminal(text.encode(self._stream.encoding, "replace"))
            else:
                for start in range(0, len(text), _NEVER_BLOCKS):
                    self._to_file(text[start : start + _NEVER_BLOCKS])
        except OSError:
            silence(self._stream)
        except ValueError:  # closed, or it cannot encode this
            pass
        return len(text)

    def flush(self) -> None:
        """Do nothing, since every write has already flushed."""

    def _to_file(self, text: str) -> None:
        with suppress(OSError, ValueError):  # not every stream is a file
            self._unread = not select.select([], [self._stream], [], 0 if self._unread else _READER_SECONDS)[1]
        if not self._unread:
            self._stream.write(text)
            self._stream.flush()

    def _to_terminal(self, data: bytes) -> None:
        """Write from a thread, bypassing the buffer that exit flushes: a terminal can report room and then block."""

        def write(descriptor: int) -> None:
            with suppress(OSError), open(descriptor, "wb", closefd=False) as terminal:
                terminal.write(data)

        if not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=write, args=[self._stream.fileno()], daemon=True)
            self._writer.start()
            self._writer.join(_READER_SECONDS)
