"""Checkpoints: tensors and plain values, so that they load with `weights_only=True`."""

import io
import logging
import tomllib
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from vmpo.config import Config
from vmpo.config.loading import stored_config
from vmpo.config.secrets import with_secrets
from vmpo.data.records import Counters, Weights
from vmpo.data.spaces import Spaces
from vmpo.errors import InputError
from vmpo.storage.files import write_atomically
from vmpo.storage.migrations import migrated
from vmpo.storage.stored_config import as_text, is_own

FORMAT = 2
FORMER_BEST = "former-best-" + "[0-9]" * 9 + "-" + "[0-9a-f]" * 4 + ".pt"
log = logging.getLogger(__name__)


class DamagedError(InputError):
    """A checkpoint that cannot be read."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    spaces: Spaces
    counters: Counters
    learner: dict[str, torch.Tensor]
    merit: tuple[bool, float] | None = None  # of the best: was it evaluated, and its return
    env_digest: str = ""  # of the env's own code and model files. Empty if it was not recorded
    is_own: bool = False  # it was read from a file that this user wrote

    def weights(self) -> Weights:
        own = {name.removeprefix("agent."): each for name, each in self.learner.items() if name.startswith("agent.")}
        return Weights(self.counters.round, {name: tensor.numpy() for name, tensor in own.items()})

    def write(self, path: Path) -> None:
        buffer = io.BytesIO()
        saved = {
            "format": FORMAT,
            "config": as_text(self.config),
            "spaces": self.spaces.to_dict(),
            "counters": asdict(self.counters),
            "learner": self.learner,
            "merit": self.merit,
            "env_digest": self.env_digest,
        }
        torch.save(saved, buffer)
        write_atomically(path, buffer.getvalue())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            data = io.BytesIO(path.read_bytes())
            if zipfile.ZipFile(data).testzip():  # torch.load does not look at the checksums
                raise ValueError("a checksum is wrong")
            data.seek(0)
            saved = torch.load(data, map_location="cpu", weights_only=True)
            newer = saved["format"] > FORMAT
        except Exception as error:  # a damaged file fails in more ways than can be listed
            raise DamagedError(f"{path} is damaged or not a checkpoint ({str(error).partition('.')[0]})") from None
        if newer:
            raise InputError(f"{path} has format {saved['format']}, and this vmpo reads up to {FORMAT}. Upgrade it")
        saved = migrated(saved)
        config = stored_config(with_secrets(tomllib.loads(saved["config"]), path.absolute().parent.parent))
        spaces, counters = Spaces.from_dict(saved["spaces"]), Counters(**saved["counters"])
        digest, own = saved.get("env_digest", ""), is_own(saved["config"], config)
        return cls(config, spaces, counters, saved["learner"], saved["merit"], digest, own)


class Checkpoints:
    """A run's newest few checkpoints, and its best."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"
        self.best = self.folder / "best.pt"

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("round-" + "[0-9]" * 9 + ".pt"), reverse=True)

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self._path(checkpoint.counters.round))
        for old in self.paths()[checkpoint.config.run.keep_checkpoints :]:
            old.unlink()

    def newest(self) -> Checkpoint | None:
        """The newest that can be read, or None if there is none at all."""
        paths = self.paths()
        for path in paths:
            try:
                return Checkpoint.read(path)
            except DamagedError as error:
                if path == paths[-1]:
                    raise InputError(f"{error}, and there is none before it") from None
                log.warning("warning: %s; falling back to the one before", error)
        return None

    def set_aside_after(self, last_round: int) -> None:
        """Keep the damaged ones from counting as the newest."""
        for path in self.paths():
            if path > self._path(last_round):
                path.replace(path.with_suffix(".damaged"))

    def _path(self, round_number: int) -> Path:
        return self.folder / f"round-{round_number:09d}.pt"
