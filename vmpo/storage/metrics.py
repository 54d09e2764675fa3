"""One line of metrics a round, in metrics.jsonl and for TensorBoard."""

import io
import json
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from vmpo.storage.files import write_atomically, writing

EVENTS = "events.out.tfevents.*"


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a JSONL file. A live or killed run may have left half of one."""
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        try:
            lines.append(json.loads(text))
        except ValueError:
            continue
    return lines


class MetricsLog:
    def __init__(self, run: Path) -> None:
        self.run = run
        self.lines, self.timeline = run / "metrics.jsonl", run / "timeline.jsonl"

    def start_after(self, last_round: int) -> None:
        """Forget the rounds that will be trained again, so that the run stays one curve."""
        kept = [line for line in read_lines(self.lines) if line["round"] <= last_round]
        write_atomically(self.lines, _as_jsonl(kept))
        if not last_round:
            self.timeline.unlink(missing_ok=True)
        # Not every reader of event files honours a restart, so they are written afresh.
        old = list(self.run.glob(EVENTS))
        self.events = self.run / EVENTS.replace("*", f"{int(time.time())}.{uuid.uuid4().hex[:8]}")
        header = Event(wall_time=time.time(), file_version="brain.Event:2")
        write_atomically(self.events, _as_records([header, *map(_event, kept)]))
        for path in old:
            path.unlink()

    def write(self, line: dict[str, float], spans: list[dict[str, Any]]) -> None:
        _append(self.lines, _as_jsonl([line]))
        _append(self.events, _as_records([_event(line)]))
        if spans:
            _append(self.timeline, _as_jsonl(spans))

    def add_to_last_line(self, metrics: dict[str, float]) -> None:
        *earlier, last = read_lines(self.lines)
        write_atomically(self.lines, _as_jsonl([*earlier, last | metrics]))
        _append(
            self.events,
            _as_records([_event({key: last[key] for key in ("unix_time", "env_steps")} | metrics)]),
        )


def _append(path: Path, data: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(data)


def _as_jsonl(lines: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _event(line: dict[str, Any]) -> Event:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in line.items() if "/" in tag]
    return Event(wall_time=line["unix_time"], step=line["env_steps"], summary=Summary(value=values))


def _as_records(events: list[Event]) -> bytes:
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()
