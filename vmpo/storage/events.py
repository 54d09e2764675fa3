"""The metrics as TensorBoard's event files: one for each start of the learner."""

import io
import os
import re
import time
import uuid
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from vmpo.storage.files import write_atomically, writing

EVENTS = "events.out.tfevents.*"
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
    taken = [int(found[0]) + 1 for path in paths if (found := re.search(r"\d+", path.name))]
    path = run / EVENTS.replace("*", f"{max([int(time.time()), *taken])}.{uuid.uuid4().hex[:8]}")
    write_atomically(path, _as_record(Event(wall_time=time.time(), file_version="brain.Event:2")))
    return path


def record(line: dict[str, Any]) -> bytes:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in line.items() if "/" in tag]
    return _as_record(Event(wall_time=line["unix_time"], step=line["env_steps"], summary=Summary(value=values)))


def _end_of(path: Path, last_step: int) -> int:
    """Where the last record up to that step ends, or 0. It hops over the records, and parses only those at the end."""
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


def _as_record(event: Event) -> bytes:
    buffer = io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()
