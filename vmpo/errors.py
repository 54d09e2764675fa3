"""Errors and messages for the user. Each kind of failure has its own exit status."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from vmpo.redaction import redacted

BY_A_FAULT = "with a non-finite observation or reward (NaN or infinity), or with a diverged simulation"


class InputError(ValueError):
    """Something the user gave cannot be used. The message names it. Exit status 2."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class RunError(RuntimeError):
    """A job that had started could not go on. Exit status 1."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class SaveError(RunError):
    """Writing to the run folder or its mirror failed."""


class EnvError(RunError):
    """The user's environment raised. The message holds its traceback."""


class CopyError(EnvError):
    """The env raised while another copy of it was being made, although the first copy had worked."""


class FaultError(EnvError):
    """An evaluation gave up because too many of its episodes ended in faults."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, which saved first. Exit status 128 plus the signal's number."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def say(text: str, stream: TextIO | None = None) -> None:
    """Print without secrets. A broken pipe, as when Ctrl-C also ends a `tee`, must not stop the run from saving."""
    stream = stream or sys.stdout
    try:
        print(redacted(text), file=stream, flush=True)
    except OSError:
        silence(stream)


def silence(broken: TextIO) -> None:
    """Redirect a broken stream to /dev/null, or Python's final flush would fail and change the exit status."""
    with suppress(OSError), Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), broken.fileno())
