"""The metrics and the config as TensorBoard's events, in one file for each start of the run."""

import json
import textwrap
import time
from pathlib import Path
from typing import Any

import tomli_w
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from vmpo.config import Config
from vmpo.redaction import hidden
from vmpo.system.files import appending


class EventFile:
    def __init__(self, run: Path, start: int) -> None:
        # TensorBoard reads the files in the order of their names.
        self.path = run / f"events.out.tfevents.{int(time.time()):010d}.{start:08x}"
        self._write(file_version="brain.Event:2")

    def restart(self, last: dict[str, Any], config: Config) -> None:
        """Have TensorBoard forget what follows the `last` round, and show the config that holds from here on."""
        step = last.get("env_steps", 0)
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))
        if last:  # its default reader ignores that record, and goes back only when a metric repeats a step
            self.add(last)
        tables = hidden(config.model_dump())
        keys = {f"{section}.{name}": value for section, table in tables.items() for name, value in table.items()}
        self._write(step=step, summary=hparams_pb({key: _as_hparam(value) for key, value in keys.items()}))
        code_block = textwrap.indent(tomli_w.dumps(tables), " " * 4)  # so that none of it is read as Markdown
        self._write(step=step, summary=text_pb("config", code_block))

    def add(self, line: dict[str, Any]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in line.items() if "/" in tag]
        self._write(step=line["env_steps"], summary={"value": values})

    def _write(self, **fields: Any) -> None:
        with appending(self.path) as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _as_hparam(value: Any) -> Any:
    """TensorBoard takes text, flags and finite numbers."""
    is_plain = isinstance(value, str | int | float) and value != float("inf")
    return value if is_plain else json.dumps(value, default=str)
