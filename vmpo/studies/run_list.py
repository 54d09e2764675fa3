"""`vmpo list`: a table of the runs under a folder."""

from pathlib import Path

from vmpo.errors import InputError
from vmpo.redaction import printable
from vmpo.storage import folder
from vmpo.storage.history import read_history
from vmpo.storage.metrics import last_round, rounds_backwards

_COLUMNS = ("Run", "Env", "Steps", "Score", "Ended")


def list_runs(root: Path) -> str:
    if not root.is_dir():
        raise InputError(f"there is no folder {root}")
    runs = sorted(path.parent for path in root.rglob(folder.HISTORY) if path.with_name(folder.CONFIG).is_file())
    rows = [_COLUMNS, *([printable(cell) for cell in _row(run)] for run in runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return table if runs else f"there are no runs under {root}"


def _row(run: Path) -> list[str]:
    try:
        config, steps = folder.read_config(run), last_round(run).get("env_steps", 0)
        return [str(run), config.env.title, f"{steps:,}", _score(run, bool(config.eval.every_steps)), _ending(run)]
    except (InputError, OSError, LookupError) as error:  # one bad run must not hide the others
        return [str(run), "-", "-", "-", f"unreadable: {error}"]


def _score(run: Path, evaluates: bool) -> str:
    """The newest evaluation's return, or else the newest training return."""
    for key, note in [("eval/return", ""), ("episode/return", " (training)")][not evaluates :]:
        if line := next((line for line in rounds_backwards(run) if key in line), None):
            return f"{line[key]:,.5g}{note}"
    return "-"


def _ending(run: Path) -> str:
    start = (read_history(run)["starts"] or [{}])[-1]
    if ended := start.get("ended"):
        return ": ".join(ended[key] for key in ("how", "cause") if key in ended)
    if folder.is_locked(run):
        return "running"
    # An earlier release recorded no ends, and a mirror has no lock to show whether its run goes on.
    return "killed" if "command" in start and (run / folder.LOCK).exists() else "not recorded"
