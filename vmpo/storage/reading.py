"""Read a run that the user names, by its folder or its mirror's URL."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vmpo.errors import InputError
from vmpo.storage.checkpoints import Checkpoint, newest_checkpoint
from vmpo.storage.folder import CONFIG, METRICS, ROUNDS
from vmpo.storage.metrics import read_rounds
from vmpo.storage.remote import download, is_url


def read_metrics(run: str | Path) -> list[dict[str, Any]]:
    """A dict of metrics for each round so far, with the `eval/` keys in those rounds whose weights were evaluated.

    Args:
        run: A run folder, or its mirror's URL. The run may still be training.
    """
    with _as_folder(run, METRICS) as folder:
        if not is_url(run) and not (folder / CONFIG).is_file():
            raise InputError(f"there is no run at {run}: it has no {CONFIG}")
        return read_rounds(folder)


def find_checkpoint(run: str | Path, which: str = "newest") -> Checkpoint:
    """`which` is "newest", "best", or a file's name or path. `run` may be a checkpoint's file, too."""
    name = "best.pt" if which == "best" else which
    with _as_folder(run, ROUNDS if which == "newest" else f"checkpoints/{glob.escape(name)}") as folder:
        if folder.is_file():
            return Checkpoint.read(folder)
        if which == "newest":
            if newest := newest_checkpoint(folder):
                return newest
            raise InputError(f"there is no checkpoint in {run}")
        if not (path := folder / "checkpoints" / name).is_file() and Path(which).name != which:
            path = Path(which).expanduser()
        if not path.is_file():
            others = ", ".join(sorted(each.name for each in folder.glob("checkpoints/*.pt")))
            raise InputError(f"{run} has no checkpoint {which}" + (f". It has: {others}" if others else ""))
        return Checkpoint.read(path)


@contextmanager
def _as_folder(run: str | Path, wanted: str) -> Iterator[Path]:
    """Yield the run as a local folder. From a mirror, only the files that match `wanted` are fetched."""
    if is_url(run):
        with TemporaryDirectory() as folder:
            download(str(run), Path(folder), [wanted])
            yield Path(folder)
    elif (path := Path(run).expanduser()).exists():
        yield path
    else:
        raise InputError(f"there is no run at {run}: no such folder")
