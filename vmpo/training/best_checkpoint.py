"""Keeps best.pt as the best checkpoint by a single measure, on the current env.

A best that was judged another way (by training return, or on another env) is kept as a former best. It becomes
best.pt again if it wins an evaluation at the end of the run.
"""

import math
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.redaction import hidden
from vmpo.storage.checkpoints import Checkpoint, DamagedError
from vmpo.storage.folder import BEST, FORMER_BESTS
from vmpo.system.files import write_atomically

Merit = tuple[bool, float]  # whether it was evaluated, and its return. So any evaluation beats any training return
NO_RETURN_YET: Merit = (False, -math.inf)


def former_bests(run: Path) -> Iterator[tuple[Path, Checkpoint]]:
    for path in sorted(run.glob(FORMER_BESTS)):
        with suppress(DamagedError):
            yield path, Checkpoint.read(path)


class BestCheckpoint:
    def __init__(self, run: Path, config: Config, env_digest: str) -> None:
        self._path, self._config, self._digest = run / BEST, config, env_digest
        self._best: Checkpoint | None = None
        with suppress(DamagedError):
            self._best = best = Checkpoint.read(self._path)
            if best.merit and env_digest and not best.env_digest and self._is_comparable(best):
                self.offer(best, best.merit)  # this records the digest, so that a later edit of the env shows
        for path, former in former_bests(run):  # the env may have changed back
            if former.merit and former.merit[0] and self._is_comparable(former):
                self.offer(former, former.merit, path)

    def offer(self, checkpoint: Checkpoint, merit: Merit, former: Path | None = None) -> None:
        """Make the checkpoint the best if its merit wins. `former` is its file, if it is a former best."""
        best = self._best
        if best is None or best.merit is None or best.merit == NO_RETURN_YET:
            self._replace(checkpoint, merit)
        elif merit != NO_RETURN_YET and (merit >= best.merit or not self._is_comparable(best)):
            missed_evaluation = merit[0] and not best.merit[0] and best.counters.round != checkpoint.counters.round
            if missed_evaluation or not self._is_comparable(best):
                self._keep_as_former(best)
            self._replace(checkpoint, merit)
        if former and self._is_comparable(checkpoint):  # one from another env stays, as the best on that env
            former.unlink(missing_ok=True)

    def _replace(self, checkpoint: Checkpoint, merit: Merit) -> None:
        best = replace(checkpoint, config=self._config, env_digest=self._digest, merit=merit)
        best.write(self._path)
        self._best = best

    def _keep_as_former(self, best: Checkpoint) -> None:
        path = self._path.with_name(f"former-best-{best.counters.round:09d}-{uuid.uuid4().hex[:4]}.pt")
        with suppress(FileNotFoundError):
            write_atomically(path, self._path.read_bytes())

    def _is_comparable(self, judged: Checkpoint) -> bool:
        """Whether the checkpoint was judged on the same env and settings that would be used now."""
        evaluated = bool(judged.merit and judged.merit[0])
        same_code = judged.env_digest == self._digest or "" in (judged.env_digest, self._digest)
        return same_code and _measure(judged.config, evaluated) == _measure(self._config, evaluated)


def _measure(config: Config, evaluated: bool) -> Any:
    """The settings on which a return depends."""
    tasks = (config.eval_env if evaluated else config.env).each_task()
    envs = hidden([task.model_dump(include={"id", "kwargs", "wrappers"}) for task in tasks])
    return envs, evaluated and (config.eval.max_steps, config.eval.stochastic)
