"""What is told to the user, and how. Each way for a job to end badly has an exit status of its own."""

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
    """The run folder or its mirror did not take what was to be kept."""


class EnvError(RunError):
    """The user's environment raised. The message holds its traceback."""


class CopyError(EnvError):
    """It raised while a further copy was being made, after a first had worked."""


class FaultError(EnvError):
    """An evaluation met so many faults that it gave up on playing whole episodes."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, which saved first. Exit status 128 plus the signal's number."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def say(text: str, stream: TextIO | None = None) -> None:
    """Ctrl-C also ends a `tee` that reads this. The run must still save, and exit with its own status."""
    stream = stream or sys.stdout
    try:
        print(redacted(text), file=stream, flush=True)
    except OSError:
        silence(stream)


def silence(broken: TextIO) -> None:
    """Otherwise Python's last flush fails as well, and changes the exit status."""
    with suppress(OSError), Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), broken.fileno())
