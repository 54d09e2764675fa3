"""metrics.jsonl, which only ever grows. Each line is a round, an evaluation of a round, or a rewind to a round."""

import json
import math
import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.storage.folder import METRICS, TIMELINE
from vmpo.storage.log_parts import parts_of
from vmpo.system.files import appending

Line = dict[str, Any]


class MetricsLog:
    def __init__(self, run: Path, config: Config, start: int) -> None:
        """`start` is the number of this start of the run, counting resumes."""
        from vmpo.storage.tensorboard import EventFile  # loading a policy must work without TensorBoard

        self.run, self._config, self._events = run, config, EventFile(run, start)

    def rewind(self, saved_round: int) -> None:
        """Cancel the rounds after a checkpoint. They will be trained again, and the run must stay one curve."""
        if last_round(self.run).get("round", 0) > saved_round:
            _append(self.run / METRICS, [{"round": saved_round, "rewind": True}])
        self._events.restart(last_round(self.run), self._config)

    def add(self, line: Line) -> None:
        _append(self.run / METRICS, [line])
        self._events.add(line)

    def add_to_timeline(self, spans: list[Line]) -> None:
        if spans:
            _append(self.run / TIMELINE, spans)


def read_rounds(run: Path) -> list[Line]:
    return list(rounds_backwards(run))[::-1]


def last_round(run: Path) -> Line:
    """The newest round's metrics, or {} if the run has not trained. Only the end of the file is read."""
    return next(rounds_backwards(run), {})


def rounds_backwards(run: Path) -> Iterator[Line]:
    """The rounds that no rewind has cancelled, newest first, each joined with the evaluation of its weights."""
    newest_valid, evaluations = math.inf, dict[int, Line]()
    for line in lines_backwards(run / METRICS):
        if (number := line["round"]) > newest_valid:
            continue
        if "rewind" in line:
            newest_valid = number
        elif "episode/count" in line:
            newest_valid = number - 1
            yield line | evaluations.pop(number, {})
        else:
            evaluations.setdefault(number, line)


def lines_backwards(path: Path) -> Iterator[Line]:
    """The whole lines of a JSONL file, last first. A live or killed run may have left half of one."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        later_parts = [part.read_bytes() for part in parts_of(path)]
        text = b"".join([mapped, *later_parts]) if later_parts else mapped
        end = len(text)
        while end:
            start = text.rfind(b"\n", 0, end - 1) + 1
            with suppress(ValueError):
                yield json.loads(text[start:end])
            end = start


def _append(path: Path, lines: list[Line]) -> None:
    with appending(path) as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):  # a kill or a full disk left half a line
            file.write(b"\n")
        file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
