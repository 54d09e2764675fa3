"""Keeps best.pt the best by one measure, on today's env.

A best that was judged otherwise, by its training return or on another env, is set aside until it has been evaluated.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from vmpo.config import Config
from vmpo.storage.checkpoints import Checkpoint, Checkpoints, DamagedError
from vmpo.storage.files import write_atomically

_FORMER = "former-best-*.pt"


class Best:
    def __init__(self, config: Config, checkpoints: Checkpoints) -> None:
        self.config, self.path = config, checkpoints.best
        self._formers = sorted(checkpoints.folder.glob(_FORMER))
        self._merit: tuple[bool, float] | None = None
        self._round = 0
        with suppress(DamagedError):
            held = Checkpoint.read(self.path)
            self._merit, self._round = held.merit, held.counters.round
            if _measure(held.config) != _measure(config):
                self._set_aside()
                self.path.unlink()
                self._merit = None

    def offer(self, checkpoint: Checkpoint, evaluated: bool, score: float) -> None:
        if self._merit is not None:
            if (evaluated, score) < self._merit:
                return
            if evaluated and not self._merit[0] and checkpoint.counters.round != self._round:
                self._set_aside()
        self._merit, self._round = (evaluated, score), checkpoint.counters.round
        replace(checkpoint, config=self.config, merit=self._merit).write(self.path)

    def former(self) -> Checkpoint | None:
        """One that awaits its evaluation, once there is a score to hold it against."""
        while self._formers and self._merit and self._merit[0]:
            with suppress(DamagedError):
                return Checkpoint.read(self._formers[0])
            del self._formers[0]
        return None

    def settle(self, former: Checkpoint, score: float) -> None:
        """One from another env stays on disk, since it is still the best on that one."""
        self.offer(former, True, score)
        path = self._formers.pop(0)
        if _measure(former.config) == _measure(self.config):
            path.unlink()

    def _set_aside(self) -> None:
        path = self.path.with_name(_FORMER.replace("*", f"{self._round:09d}"))
        write_atomically(path, self.path.read_bytes())
        if path not in self._formers:
            self._formers.append(path)


def _measure(config: Config) -> Any:
    return [(task.id, task.kwargs, task.wrappers) for task in config.env.each_task()], config.eval.max_steps
