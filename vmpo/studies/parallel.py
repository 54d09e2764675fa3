"""Keep several runs going at once, each in a process of its own."""

import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from vmpo.errors import InputError, RunError, Stopped, say
from vmpo.runtime import definitions
from vmpo.studies.one_run import Run, final_score
from vmpo.studies.shares import Share
from vmpo.system.signals import StopRequest

# Not -m, for Ray would put this folder on its workers' path, where statistics.py hides Python's own.
_PROGRAM = ("-P", "-u", "-c", "from vmpo.studies.child import main; main()")
_POLL_SECONDS = 0.1
_PIPE_BYTES = 2**20  # the most that one holds


def finish_at_once(runs: list[Run], shares: dict[str, list[Share]], parallel: int) -> dict[str, str]:
    """Returns why each run failed, if it did, by label. A signal or a refused run stops all, once they have saved."""
    waiting, errors = deque(runs), {}
    running: dict[int, _Process] = {}
    refusal: InputError | None = None
    with StopRequest() as stop, ExitStack() as at_exit:
        at_exit.callback(_abandon, running)
        while running or (waiting and not (stop() or refusal)):
            for place in range(parallel):
                if stop() or refusal:
                    if place in running:
                        running[place].ask_to_stop()
                elif waiting and place not in running:
                    say((run := waiting.popleft()).title)
                    running[place] = _Process(run, shares[run.arm][place])
            select.select([each.output for each in running.values()], [], [], _POLL_SECONDS)
            for place in [place for place, process in running.items() if not process.relay()]:
                process = running.pop(place)
                if isinstance(error := process.close(), InputError):
                    refusal = refusal or error
                elif error:
                    process.say(f"failed: {error}")
                    errors[process.run.label] = str(error)
    if stop.number is not None:
        raise Stopped(stop.number, "stopped")
    if refusal:
        raise refusal
    return errors


def _abandon(running: dict[int, "_Process"]) -> None:
    """After a second signal, which a run then takes as its own second, or an error of this process."""
    for process in running.values():
        process.popen.terminate()
    for process in running.values():
        process.close()


class _Process:
    def __init__(self, run: Run, share: Share) -> None:
        job = (run.config, share, definitions.for_envs(run.config), definitions.for_learner(run.config))
        variables = {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
        if share.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
        self.run, self._asked, self._unfinished_line = run, False, b""
        self._answer = tempfile.TemporaryFile()  # noqa: SIM115
        with _to_inherit(share.cores):
            self.popen = subprocess.Popen(
                [sys.executable, *_PROGRAM, str(self._answer.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[self._answer.fileno()],
                env=os.environ | variables,
            )
        assert self.popen.stdin and self.popen.stdout
        self.output = self.popen.stdout.fileno()
        os.set_blocking(self.output, False)  # a program that an env started may hold it open for ever
        with suppress(BrokenPipeError):  # already dead, as the next poll shows
            self.popen.stdin.write(pickle.dumps(job))
            self.popen.stdin.flush()

    def say(self, text: str) -> None:
        for line in text.splitlines():
            say(f"{self.run.label} {line}")

    def relay(self) -> bool:
        """Pass on its whole lines. False once it has ended."""
        alive, text = self.popen.poll() is None, self._unfinished_line
        with suppress(BlockingIOError):
            text += os.read(self.output, _PIPE_BYTES)
        end = text.rfind(b"\n") + 1 if alive else len(text)
        self.say(text[:end].decode(errors="replace"))
        self._unfinished_line = text[end:]
        return alive

    def ask_to_stop(self) -> None:
        """Only once, since a second signal does not wait for the save."""
        if not self._asked:
            self._asked = True
            self.popen.terminate()

    def close(self) -> Exception | None:
        """Wait for its end. Returns its error, unless it finished, or stopped when it was asked to."""
        status = self.popen.wait()
        with suppress(BrokenPipeError), self.popen, self._answer:
            self._answer.seek(0)
            if answer := self._answer.read():
                return pickle.loads(answer)
        if self._asked or final_score(self.run.config) is not None:
            return None
        how = f"by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
        return RunError(f"its process ended {how}")


@contextmanager
def _to_inherit(cores: tuple[int, ...]) -> Iterator[None]:
    """A process started in here has these cores from its first thread on, and leaves Ctrl-C to this one."""
    with ExitStack() as undo:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if cores:
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield
