"""The ways a job ends badly. Each has an exit status of its own."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names it. Exit status 2."""


class RunError(RuntimeError):
    """A job that had started could not go on. Exit status 1."""


class EnvError(RunError):
    """The user's environment raised. The message holds its traceback."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, which saved first. Exit status 128 plus the signal's number."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number
