"""The metrics as TensorBoard's event files: one for each start of the learner.

TensorBoard is imported where it is used, since loading a policy must work without it.
"""

import io
import os
import time
import uuid
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmpo.storage.files import write_atomically, writing

_PREFIX = "events.out.tfevents."
EVENTS = _PREFIX + "[0-9]" * 10 + "." + "[0-9a-f]" * 8  # a user's own writer names its host instead
_HEAD, _TAIL = 12, 4  # around each record: its length and that one's checksum, then its own


def start_after(run: Path, last_step: int) -> Path:
    """Cut off what follows a step, since not every reader honours a restart. Returns a new file to go on in."""
    paths = sorted(run.glob(EVENTS), reverse=True)
    for path in paths:
        with writing(path):
            if end := _end_of(path, last_step):
                os.truncate(path, end)
                break
            path.unlink()
    # A live TensorBoard moves on only to a name that sorts later.
    taken = [int(path.stem.removeprefix(_PREFIX)) + 1 for path in paths]
    path = run / f"{_PREFIX}{max([int(time.time()), *taken]):010d}.{uuid.uuid4().hex[:8]}"
    write_atomically(path, _as_record(wall_time=time.time(), file_version="brain.Event:2"))
    return path


def record(line: dict[str, Any]) -> bytes:
    values = [{"tag": tag, "simple_value": value} for tag, value in line.items() if "/" in tag]
    return _as_record(wall_time=line["unix_time"], step=line["env_steps"], summary={"value": values})


def _end_of(path: Path, last_step: int) -> int:
    """Where the last record up to that step ends, or 0. It hops over the records, and parses only those at the end."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    size, borders = path.stat().st_size, array("q", [0])
    with path.open("rb", buffering=0) as file:
        while length := int.from_bytes(os.pread(file.fileno(), 8, borders[-1]), "little"):
            if (end := borders[-1] + _HEAD + length + _TAIL) > size:  # a kill left half of one
                break
            borders.append(end)
        while len(borders) > 2:  # the first record only names the format
            end = borders.pop()
            start = borders[-1] + _HEAD
            with suppress(DecodeError):
                if Event.FromString(os.pread(file.fileno(), end - _TAIL - start, start)).step <= last_step:
                    return end
    return 0


def _as_record(**fields: Any) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer = io.BytesIO()
    RecordWriter(buffer).write(Event(**fields).SerializeToString())
    return buffer.getvalue()
