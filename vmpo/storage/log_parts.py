"""An object store cannot append, so a long log is kept there in parts: NAME, then NAME.from-OFFSET."""

import re
from collections.abc import Iterator
from pathlib import Path

_PART = ".from-"


def part_name(name: str, offset: int) -> str:
    return f"{name}{_PART}{offset:015d}" if offset else name


def whole_name(name: str) -> str:
    """The name of the file that a part continues. Any other name stays as it is."""
    return re.sub(re.escape(_PART) + "[0-9]{15}$", "", name)


def parts_of(path: Path) -> Iterator[Path]:
    """The NAME.from-OFFSET files that continue `path`, in a folder that was copied from an object store."""
    end = path.stat().st_size
    while end and (part := path.with_name(part_name(path.name, end))).exists() and (size := part.stat().st_size):
        yield part
        end += size


def join_parts(run: Path) -> None:
    for path in [each for each in run.glob("*") if each.is_file() and each.name == whole_name(each.name)]:
        for part in parts_of(path):
            with path.open("ab") as whole:
                whole.write(part.read_bytes())
            part.unlink()
