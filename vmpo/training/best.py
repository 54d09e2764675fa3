"""Keeps best.pt the best by one measure, on today's env.

A best that was judged otherwise, by its training return or on another env, is set aside until it has been evaluated.
"""

import math
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from vmpo.config import Config
from vmpo.redaction import hidden
from vmpo.storage.checkpoints import FORMER_BEST, Checkpoint, Checkpoints, DamagedError
from vmpo.storage.files import write_atomically
from vmpo.training.scribe import Scribe

_UNJUDGED = (False, -math.inf)


class Best:
    def __init__(self, config: Config, env_digest: str, checkpoints: Checkpoints, scribe: Scribe) -> None:
        self.config, self._digest, self.path, self._scribe = config, env_digest, checkpoints.best, scribe
        self._formers = sorted(checkpoints.folder.glob(FORMER_BEST))
        self._merit: tuple[bool, float] | None = None
        self._round, self._outdated = 0, False  # it is outdated if it was judged on another env
        with suppress(DamagedError):
            held = Checkpoint.read(self.path)
            self._round, self._outdated = held.counters.round, held.merit != _UNJUDGED and not self._is_current(held)
            self._merit = None if self._outdated else held.merit
            if self._merit and env_digest and not held.env_digest:  # so that a later edit shows
                self.offer(held, *self._merit)
        for path in list(self._formers):  # the env may have changed back
            with suppress(DamagedError):
                former = Checkpoint.read(path)
                if former.merit and former.merit[0] and self._is_current(former):
                    self.offer(former, *former.merit)
                    self._formers.remove(path)
                    scribe.do(path.unlink)

    def offer(self, checkpoint: Checkpoint, evaluated: bool, score: float) -> None:
        """A score of -inf is for a checkpoint that has no return yet. It stands only until any other does."""
        if self._outdated:
            if (evaluated, score) == _UNJUDGED:
                return
            self._set_aside()
            self._outdated = False
        if self._merit is not None and self._merit != _UNJUDGED:
            if (evaluated, score) < self._merit:
                return
            if evaluated and not self._merit[0] and checkpoint.counters.round != self._round:
                self._set_aside()
        self._merit, self._round = (evaluated, score), checkpoint.counters.round
        judged = replace(checkpoint, config=self.config, env_digest=self._digest, merit=self._merit)
        self._scribe.do(partial(judged.write, self.path))

    def former(self) -> Checkpoint | None:
        """One that awaits its evaluation, once there is a score to hold it against."""
        while self._formers and self._merit and self._merit[0] and self._scribe.is_idle:  # or it may not be there yet
            with suppress(DamagedError):
                return Checkpoint.read(self._formers[0])
            del self._formers[0]
        return None

    def settle(self, former: Checkpoint, score: float) -> None:
        """One from another env stays on disk, since it is still the best on that one."""
        self.offer(former, True, score)
        path = self._formers.pop(0)
        if self._is_current(former):
            self._scribe.do(path.unlink)

    def _is_current(self, judged: Checkpoint) -> bool:
        """Whether it would be judged in the same way today."""
        evaluated = bool(judged.merit and judged.merit[0])
        same_code = judged.env_digest == self._digest or "" in (judged.env_digest, self._digest)
        return same_code and _measure(judged.config, evaluated) == _measure(self.config, evaluated)

    def _set_aside(self) -> None:
        path = self.path.with_name(f"former-best-{self._round:09d}-{uuid.uuid4().hex[:4]}.pt")
        self._scribe.do(lambda: write_atomically(path, self.path.read_bytes()))
        self._formers.append(path)


def _measure(config: Config, evaluated: bool) -> Any:
    tasks = (config.eval_env if evaluated else config.env).each_task()
    envs = hidden([task.model_dump(include={"id", "kwargs", "wrappers"}) for task in tasks])
    return envs, evaluated and (config.eval.max_steps, config.eval.stochastic)
