"""A run's files at an fsspec URL: listing, writing and downloading them."""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from vmpo.errors import InputError
from vmpo.redaction import hidden
from vmpo.storage.folder import CONFIG, HISTORY, ROUNDS
from vmpo.storage.history import History, place_of, write_history
from vmpo.storage.log_parts import join_parts, whole_name
from vmpo.system.files import PARTIAL

# The files that are mirrored, including a user's that match. Metrics go first, so no checkpoint is ahead of its curve.
MIRRORED = (HISTORY, CONFIG, "*.jsonl", "events.out.tfevents.*", "checkpoints/*.pt")
WRITTEN = "written"  # the key in a mirror's run.json that lists the files that vmpo put there


def is_url(run: str | Path) -> bool:
    return "://" in str(run)


def matches(name: str, *patterns: str) -> bool:
    """Whether a file matches any pattern. A log's part matches under the name of the whole log."""
    return any(PurePosixPath("/", whole_name(name)).match(f"/{pattern}") for pattern in patterns)


def newest_round(names: Iterable[str]) -> str:
    return max((name for name in names if matches(name, ROUNDS)), default="")


def without_foreign_rounds(names: Collection[str], history: History) -> list[str]:
    """Leave out any file of the user's that would pass for a later checkpoint than the run has written."""
    newest = newest_round(history.get(WRITTEN, names))
    return [name for name in names if name <= newest or not matches(name, ROUNDS)]


def download(url: str, folder: Path, patterns: Sequence[str] = MIRRORED) -> None:
    """Copy the files of a mirrored run that match the patterns into a local folder."""
    remote = Remote(url)
    try:
        held = remote.sizes()
        history = remote.history() if HISTORY in held else {}
        names = [name for name in without_foreign_rounds(held, history) if matches(name, *patterns)]
        # The config comes last, since it is what makes the folder a run.
        for name in sorted(names, key=lambda name: name == CONFIG) if CONFIG in held else ():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            remote.files.get_file(remote.path(name), str(folder / name))
    except Exception as error:  # each file system has errors of its own
        raise InputError(f"cannot fetch {url}: {error}") from None
    if CONFIG not in held:
        raise InputError(f"there is no run at {url}")
    join_parts(folder)
    if HISTORY in names:  # this record lets the folder take the mirror over, now or at a later start
        history.pop(WRITTEN, None)
        write_history(folder, history | {"fetched": {"from": remote.address, **place_of(folder)}})


class Remote:
    """The files under a URL, named by their paths relative to it."""

    def __init__(self, url: str) -> None:
        import fsspec  # loading a policy from a folder must work without it

        try:
            self.files, root = fsspec.core.url_to_fs(url, skip_instance_cache=True)
        except (ImportError, ValueError, OSError) as error:
            raise InputError(f"cannot use {url}: {error}") from None
        self.root, self.is_local = root.rstrip("/"), "file" in self.files.protocol
        self.address: str = hidden(self.files.unstrip_protocol(self.root))  # the same however the URL was spelt

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def sizes(self) -> dict[str, int]:
        """The size of every complete file that is there now."""
        self.files.invalidate_cache()
        return {
            path.removeprefix(self.root).lstrip("/"): info["size"]
            for path, info in self.files.find(self.root, detail=True).items()
            if not path.endswith((PARTIAL, "/"))  # an object store's console makes a folder as an empty object
        }

    def history(self) -> History:
        return json.loads(self.files.cat_file(self.path(HISTORY)))

    def put(self, name: str, data: bytes) -> None:
        path = self.path(name)
        if self.files.async_impl:  # an object store, where every write is atomic
            self.files.pipe_file(path, data)
            return
        self.files.makedirs(str(PurePosixPath(path).parent), exist_ok=True)
        self.files.pipe_file(path + PARTIAL, data)
        self.files.mv(path + PARTIAL, path)

    def remove(self, name: str) -> None:
        self.files.rm_file(self.path(name))
