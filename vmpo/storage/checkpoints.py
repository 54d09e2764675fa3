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
from vmpo.config.seal import as_text, is_own
from vmpo.config.secrets import with_secrets
from vmpo.data.records import Counters, Weights
from vmpo.data.spaces import Spaces
from vmpo.errors import InputError
from vmpo.storage.folder import FORMAT, ROUNDS, require_known_format
from vmpo.storage.migrations import migrated
from vmpo.system.files import write_atomically

log = logging.getLogger(__name__)


class DamagedError(InputError):
    """A checkpoint that cannot be read."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    spaces: Spaces
    counters: Counters
    learner: dict[str, torch.Tensor]
    merit: tuple[bool, float] | None = None  # set only in a best checkpoint: (was it evaluated, its return)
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
            number = int(saved["format"])
        except Exception as error:  # a damaged file fails in more ways than can be listed
            raise DamagedError(f"{path} is damaged or not a checkpoint ({str(error).partition('.')[0]})") from None
        require_known_format(number, path)
        saved = migrated(saved)
        config = stored_config(with_secrets(tomllib.loads(saved["config"]), path.absolute().parent.parent))
        spaces, counters = Spaces.from_dict(saved["spaces"]), Counters(**saved["counters"])
        own = is_own(saved["config"], config)
        return cls(config, spaces, counters, saved["learner"], saved["merit"], saved["env_digest"], own)


def saved_rounds(run: Path) -> list[Path]:
    """The run's round-N.pt files, newest first."""
    return sorted(run.glob(ROUNDS), reverse=True)


def save_round(run: Path, checkpoint: Checkpoint) -> None:
    """Write the newest checkpoint, and remove old ones beyond `run.keep_checkpoints`."""
    checkpoint.write(run / "checkpoints" / f"round-{checkpoint.counters.round:09d}.pt")
    for old in saved_rounds(run)[checkpoint.config.run.keep_checkpoints :]:
        old.unlink()


def newest_checkpoint(run: Path) -> Checkpoint | None:
    """The newest readable checkpoint, or None if the run has no checkpoint files."""
    for path in (paths := saved_rounds(run)):
        try:
            return Checkpoint.read(path)
        except DamagedError as error:
            if path == paths[-1]:
                raise InputError(f"{error}, and there is none before it") from None
            log.warning("warning: %s; falling back to the one before", error)
    return None


def set_aside_damaged(run: Path, last_good_round: int) -> None:
    """Rename the later checkpoints, so that they do not count as the newest."""
    for path in saved_rounds(run):
        if int(path.stem.removeprefix("round-")) > last_good_round:
            path.replace(path.with_suffix(".damaged"))
