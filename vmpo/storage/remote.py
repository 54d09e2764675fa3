"""A run's files at an fsspec URL."""

import json
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from vmpo.errors import InputError
from vmpo.redaction import hidden
from vmpo.storage.files import PARTIAL
from vmpo.storage.folder import CONFIG, IDENTITY, place_of, write_identity
from vmpo.storage.growing import join_parts, whole_name

GROWING, CHECKPOINTS = ("*.jsonl", "events.out.tfevents.*"), "checkpoints/*.pt"
# In the order of copying: metrics before checkpoints, so that no checkpoint is ahead of its curve.
FILES = (IDENTITY, CONFIG, *GROWING, CHECKPOINTS)  # a user's own files may match these too
ROUND = "checkpoints/round-" + "[0-9]" * 9 + ".pt"
WRITTEN = "written"  # in a mirror's run.json, the names of the files that vmpo put there


def is_url(run: str | Path) -> bool:
    return "://" in str(run)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """A part counts as the file that it continues."""
    return any(PurePosixPath("/", whole_name(name)).match(f"/{pattern}") for pattern in patterns)


def newest_round(names: Iterable[str]) -> str:
    return max((name for name in names if fnmatchcase(name, ROUND)), default="")


def up_to_own_newest(names: Collection[str], identity: dict[str, Any]) -> list[str]:
    """Without any file of a user's that would pass for a later checkpoint than the run has written."""
    newest = newest_round(identity.get(WRITTEN, names))
    return [name for name in names if name <= newest or not fnmatchcase(name, ROUND)]


def download(url: str, folder: Path, patterns: Sequence[str] = FILES) -> None:
    """Copy a mirrored run into a local folder."""
    remote = Remote(url)
    try:
        held = remote.sizes()
        if CONFIG not in held:
            raise InputError(f"there is no run at {url}")
        names = up_to_own_newest(held, remote.identity() if IDENTITY in held else {})
        for name in sorted(names, key=lambda name: name == CONFIG):  # the config last: it makes the folder a run
            if matches(name, patterns):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                remote.files.get_file(remote.path(name), str(folder / name))
        join_parts(folder)
        if (folder / IDENTITY).exists():  # so that it may take the mirror over, now or at a later start
            identity = json.loads((folder / IDENTITY).read_bytes())
            identity.pop(WRITTEN, None)
            write_identity(folder, identity | {"fetched": {"from": remote.address, **place_of(folder)}})
    except InputError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise InputError(f"cannot fetch {url}: {error}") from None


class Remote:
    def __init__(self, url: str) -> None:
        import fsspec  # loading a policy from a folder works without it

        try:
            self.files, root = fsspec.core.url_to_fs(url, skip_instance_cache=True)
        except (ImportError, ValueError, OSError) as error:
            raise InputError(f"cannot use {url}: {error}") from None
        self.root, self.is_local = root.rstrip("/"), "file" in self.files.protocol
        self.address: str = hidden(self.files.unstrip_protocol(self.root))  # the same however the URL was spelt

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def sizes(self) -> dict[str, int]:
        """Of every whole file that is there now, by its name below the root."""
        self.files.invalidate_cache()
        found = self.files.find(self.root, detail=True).items()
        return {
            path.removeprefix(self.root).lstrip("/"): info["size"]
            for path, info in found
            if not path.endswith((PARTIAL, "/"))  # an object store's console makes a folder as an empty object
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
