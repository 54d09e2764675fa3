"""Read a run that the user names, by its folder or its mirror's URL."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vmpo.errors import InputError
from vmpo.storage.checkpoints import Checkpoint, Checkpoints
from vmpo.storage.folder import CONFIG, has_trained, starts
from vmpo.storage.metrics import MetricsLog, read_lines
from vmpo.storage.remote import CHECKPOINTS, download, is_url


def read_metrics(run: str | Path) -> list[dict[str, Any]]:
    """A dict for each round so far, also of a run that is still training."""
    with _local(run, "metrics.jsonl") as folder:
        if not is_url(run) and not (folder / CONFIG).is_file():
            raise InputError(f"there is no run at {run}: it has no {CONFIG}")
        return read_lines(MetricsLog(folder).lines)


def find_checkpoint(run: str | Path, which: str = "newest") -> Checkpoint:
    """`which` is "newest", "best", or a file's name or path. `run` may be a checkpoint's file, too."""
    with _local(run, CHECKPOINTS) as folder:
        if folder.is_file():
            return Checkpoint.read(folder)
        checkpoints = Checkpoints(folder)
        if which == "newest":
            if newest := checkpoints.newest():
                return newest
            raise InputError(f"there is no checkpoint in {run}")
        path = checkpoints.best if which == "best" else checkpoints.folder / which
        if not path.is_file() and Path(which).name != which:
            path = Path(which).expanduser()
        if not path.is_file():
            held = ", ".join(sorted(each.name for each in checkpoints.folder.glob("*.pt"))) or "none"
            raise InputError(f"{run} has no checkpoint {which}. It has: {held}")
        return Checkpoint.read(path)


def env_digests(run: Path) -> set[str]:
    """Of each version of the env that the run's weights have trained on."""
    paths = Checkpoints(run).paths()
    last_round = int(paths[0].stem.removeprefix("round-")) if paths else math.inf if has_trained(run) else 0
    known = [start for start in starts(run) if "from_round" in start]
    ends = [start["from_round"] for start in known[1:]] + [last_round]
    return {start["env_digest"] for start, end in zip(known, ends, strict=False) if start["from_round"] < end} - {""}


@contextmanager
def _local(run: str | Path, wanted: str) -> Iterator[Path]:
    """Of a mirror, only the files that match `wanted` are fetched."""
    if is_url(run):
        with TemporaryDirectory() as folder:
            download(str(run), Path(folder), [wanted])
            yield Path(folder)
    elif (path := Path(run).expanduser()).exists():
        yield path
    else:
        raise InputError(f"there is no run at {run}: no such folder")
