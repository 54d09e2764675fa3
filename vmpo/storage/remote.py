"""A run's files at an fsspec URL."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from vmpo.errors import InputError
from vmpo.storage.events import EVENTS
from vmpo.storage.files import PARTIAL
from vmpo.storage.folder import CONFIG, IDENTITY, place_of, write_identity
from vmpo.storage.growing import PART, join_parts

GROWING, CHECKPOINTS = ("*.jsonl", EVENTS), "checkpoints/*.pt"
# In the order of copying: metrics before checkpoints, so that no checkpoint is ahead of its curve.
FILES = (IDENTITY, CONFIG, *GROWING, CHECKPOINTS)


def is_url(run: str | Path) -> bool:
    return "://" in str(run)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """A part counts as the file that it continues."""
    return any(PurePosixPath("/", name.partition(PART)[0]).match(f"/{pattern}") for pattern in patterns)


def download(url: str, folder: Path, patterns: Sequence[str] = FILES) -> None:
    """Copy a mirrored run into a local folder."""
    remote = Remote(url)
    try:
        names = remote.sizes()
        if CONFIG not in names:
            raise InputError(f"there is no run at {url}")
        for name in sorted(names, key=lambda name: name == CONFIG):  # the config last: it makes the folder a run
            if matches(name, patterns):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                remote.files.get_file(remote.path(name), str(folder / name))
        join_parts(folder)
        if (folder / IDENTITY).exists():  # so that it may take the mirror over, now or at a later start
            fetched = {"fetched": {"from": remote.address, **place_of(folder)}}
            write_identity(folder, json.loads((folder / IDENTITY).read_bytes()) | fetched)
    except InputError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise InputError(f"cannot fetch {url}: {error}") from None


class Remote:
    def __init__(self, url: str) -> None:
        try:
            self.files, root = fsspec.core.url_to_fs(url, skip_instance_cache=True)
        except (ImportError, ValueError, OSError) as error:
            raise InputError(f"cannot use {url}: {error}") from None
        self.root, self.is_local = root.rstrip("/"), "file" in self.files.protocol
        self.address: str = self.files.unstrip_protocol(self.root)  # the same however the URL was spelt

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def sizes(self) -> dict[str, int]:
        """Of every whole file that is there now, by its name below the root."""
        self.files.invalidate_cache()
        found = self.files.find(self.root, detail=True).items()
        return {
            path.removeprefix(self.root).lstrip("/"): info["size"] for path, info in found if not path.endswith(PARTIAL)
        }

    def identity(self) -> dict[str, Any]:
        return json.loads(self.files.cat_file(self.path(IDENTITY)))

    def put(self, path: str, data: bytes) -> None:
        if self.files.async_impl:  # an object store, where a write is whole or nothing
            self.files.pipe_file(path, data)
            return
        self.files.makedirs(str(PurePosixPath(path).parent), exist_ok=True)
        self.files.pipe_file(path + PARTIAL, data)
        self.files.mv(path + PARTIAL, path)

    def try_writing(self) -> None:
        self.put(path := self.path("trial" + PARTIAL), b"")
        self.files.rm_file(path)
