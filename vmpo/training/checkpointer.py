"""Writes a run's checkpoints, in a thread of its own so that a slow disk holds up no round."""

import shutil
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.records import Counters
from vmpo.errors import SaveError
from vmpo.storage.checkpoints import Checkpoint, save_round
from vmpo.storage.folder import CURVE_WEIGHTS, PinnedFolder, write_config
from vmpo.training.best_checkpoint import NO_RETURN_YET, BestCheckpoint, Merit
from vmpo.training.budget import share_spent

_LONGEST_BACKLOG = 4  # each write that waits holds a copy of the learner's state
_CURVE_POINTS = 20


class Checkpointer:
    """The error of a failed write is raised by the next `check` or `wait`."""

    def __init__(self, config: Config, folder: PinnedFolder, env_digest: str, resumed: Checkpoint | None) -> None:
        self.config, self.folder = config, folder
        self.best = BestCheckpoint(folder.path, config, env_digest)
        self.written = resumed  # the newest checkpoint on the disk
        self.latest = resumed  # the newest that the learner has handed over, whether it is written yet or not
        self._keeps_curve = (folder.path / CURVE_WEIGHTS).is_dir()
        self._saved_at = time.monotonic()
        self._thread, self._writes = ThreadPoolExecutor(1, "checkpoints"), deque[Future[None]]()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.config.run.checkpoint_seconds

    def has_room(self) -> bool:
        """Whether the backlog of writes is short enough to accept another checkpoint."""
        return len(self._writes) < _LONGEST_BACKLOG

    def snapshot_due(self, env_steps: int, since: Checkpoint | None) -> int:
        """The multiple of `run.snapshot_steps` that the run has reached since that checkpoint, or else 0."""
        every = self.config.run.snapshot_steps
        reached = env_steps // every * every if every else 0
        return reached if since and reached > since.counters.env_steps else 0

    def curve_point_due(self, counters: Counters, since: Checkpoint | None) -> Path | None:
        """Where to keep the weights, if the run keeps a curve and has begun another twentieth of its budget."""
        point = int(share_spent(self.config, counters) * _CURVE_POINTS)
        previous = int(share_spent(self.config, since.counters) * _CURVE_POINTS) if since else -1
        is_due = self._keeps_curve and previous < point < _CURVE_POINTS
        return self.folder.path / CURVE_WEIGHTS / f"{point:02d}.pt" if is_due else None

    def save(self, checkpoint: Checkpoint, training_return: float | None) -> None:
        def write() -> None:
            if self.written is None or self.written.counters.round < checkpoint.counters.round:
                if steps := self.snapshot_due(checkpoint.counters.env_steps, self.written):
                    checkpoint.write(self.folder.path / "checkpoints" / f"snapshot-{steps:012d}.pt")
                if path := self.curve_point_due(checkpoint.counters, self.written):
                    networks = {name: each for name, each in checkpoint.learner.items() if name.startswith("agent.")}
                    replace(checkpoint, learner=networks).write(path)  # the optimiser's state would triple its size
                save_round(self.folder.path, checkpoint)
                self.written, self._saved_at = checkpoint, time.monotonic()

        if self.latest is None or self.latest.counters.round < checkpoint.counters.round:
            self.latest = checkpoint
        self._saved_at = time.monotonic()
        self._submit(write)
        if training_return is not None or checkpoint.counters.episodes:
            self.offer_as_best(checkpoint, NO_RETURN_YET if training_return is None else (False, training_return))

    def offer_as_best(self, checkpoint: Checkpoint, merit: Merit, former: Path | None = None) -> None:
        self._submit(lambda: self.best.offer(checkpoint, merit, former))

    def check(self) -> None:
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()

    def wait(self) -> None:
        """Wait for every write, and raise the error of the first that failed."""
        errors = [error for write in self._writes if (error := write.exception())]
        self._writes.clear()
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Finish the pending writes. After a second signal, finish only the one that is under way."""
        self._thread.shutdown(cancel_futures=isinstance(sys.exception(), KeyboardInterrupt))

    def rescue(self) -> Path | None:
        """After a failure, make sure that the latest checkpoint is saved somewhere.

        If the run folder is unwritable, this returns a new run folder to resume, beside it or in the temporary folder.
        """
        if (latest := self.latest) is None:
            return None
        with suppress(SaveError):
            self.save(latest, None)
            self.wait()
            return None
        for parent in (self.folder.path.parent, None):
            with suppress(OSError):
                path = Path(tempfile.mkdtemp(prefix=f"{self.folder.path.name}-rescued-", dir=parent))
                config = override(self.config, {"run.dir": path, "run.mirror": ""})
                with suppress(SaveError):
                    save_round(path, replace(latest, config=config))
                    write_config(path, config)
                    return path
                shutil.rmtree(path)
        return None

    def _submit(self, write: Callable[[], None]) -> None:
        def in_place() -> None:
            self.folder.require_in_place()  # otherwise the write would make the folder anew
            write()

        self._writes.append(self._thread.submit(in_place))
        if self.config.cluster.backend == "inline":  # the inline backend does nothing in the background
            self.wait()
