"""One line of metrics a round, in metrics.jsonl and for TensorBoard. A run only ever touches their ends."""

import json
import mmap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from vmpo.storage import events
from vmpo.storage.files import writing
from vmpo.storage.growing import parts_of


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a JSONL file. A live or killed run may have left half of one."""
    lines = []
    for text in b"".join(map(Path.read_bytes, (path, *parts_of(path)))).splitlines() if path.exists() else []:
        with suppress(ValueError):
            lines.append(json.loads(text))
    return lines


class MetricsLog:
    def __init__(self, run: Path) -> None:
        self.run = run
        self.lines, self.timeline = run / "metrics.jsonl", run / "timeline.jsonl"

    def start_after(self, last_round: int) -> None:
        """Forget the rounds that will be trained again, so that the run stays one curve."""
        kept = next(((start, line) for start, line in self._backwards() if line["round"] <= last_round), None)
        self.events = events.start_after(self.run, kept[1]["env_steps"] if kept else -1)
        self._rewrite(*((kept[0], [kept[1]]) if kept else (0, [])))
        if not last_round:
            self.timeline.unlink(missing_ok=True)

    def write(self, line: dict[str, float], spans: list[dict[str, Any]]) -> None:
        _append(self.lines, _as_jsonl([line]))
        _append(self.events, events.record(line))
        if spans:
            _append(self.timeline, _as_jsonl(spans))

    def last_line(self) -> dict[str, Any]:
        return next(self._backwards(), (0, {}))[1]

    def add(self, metrics: dict[str, float], back: int = 0, overwrite: bool = False) -> None:
        """To the last line, or to the one so many before it. By default one that has such metrics keeps them."""
        found = list(islice(self._backwards(), back + 1))[::-1]
        if len(found) <= back or not metrics or (not overwrite and metrics.keys() & found[0][1].keys()):
            return
        (start, line), *later = found
        self._rewrite(start, [line | metrics, *(each for _, each in later)])
        _append(self.events, events.record({key: line[key] for key in ("unix_time", "env_steps")} | metrics))

    def _backwards(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each whole line, the last first, with its place in the file."""
        if not self.lines.exists() or not (end := self.lines.stat().st_size):
            return
        with self.lines.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                with suppress(ValueError):
                    yield start, json.loads(text[start:end])
                end = start

    def _rewrite(self, start: int, lines: list[dict[str, Any]]) -> None:
        with writing(self.lines):
            self.lines.touch()
            with self.lines.open("r+b") as file:
                file.seek(start)
                file.write(_as_jsonl(lines))
                file.truncate()


def _append(path: Path, data: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(data)


def _as_jsonl(lines: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()
