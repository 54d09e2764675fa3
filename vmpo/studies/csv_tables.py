"""A comparison's figures for other programs: results.csv and differences.csv."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vmpo.studies.measures import Measures
from vmpo.studies.runs import Run
from vmpo.system.files import write_atomically

Row = dict[str, Any]


def write_csv(path: Path, rows: Sequence[Row], columns: Iterable[str] = ()) -> None:
    """`columns` are written even if there are no rows."""
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys([*columns, *(column for row in rows for column in row)])))
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(path, table.getvalue().encode())


def row_of(run: Run, measures: Measures) -> Row:
    score = run.score() or {}
    row = {"arm": run.arm, "seed": run.seed, "final_return": score.get("return_mean"), "error": run.error}
    row["final_return_stochastic"] = (score.get("stochastic") or {}).get("return_mean")
    row |= {"final_faults": score.get("faults"), "status": "failed" if run.error else "finished", **run.varied}
    if not (lines := run.lines):
        return row
    last, whole = lines[-1], run.outcome if run.outcome and run.outcome.is_whole else None
    steps = whole and whole.curve.first_reaching(measures.threshold, "env_steps")
    return row | {
        "env_steps": last["env_steps"],
        "seconds": last["seconds"],
        "episodes": run.episodes,
        "faults": last["env/faults"],
        "seconds_to_threshold": whole and whole.curve.first_reaching(measures.threshold, "seconds"),
        "steps_per_second": last["env_steps"] / last["seconds"],
        "lag_mean": np.mean([line["sync/lag_mean"] for line in lines]),
        "dropped_share": last["sync/dropped"] / (run.lags.total() + last["sync/dropped"]),
        "sampler_wait_share": sum(line["time/sampler_wait"] for line in lines) / last["seconds"],
        "learner_wait_share": sum(line["time/learner_wait"] for line in lines) / last["seconds"],
        "parallel": " ".join(dict.fromkeys(str(each.parallel) for each in run.conditions)),
        "cores": " ".join(dict.fromkeys(str(each.cores) for each in run.conditions if each.cores)),
        "other_load": max((each.other_load for each in run.conditions if each.other_load is not None), default=None),
        "area_under_curve": whole and measures.area(whole)[0],
        "threshold": whole and measures.threshold,
        "reached_threshold": whole and int(steps is not None),
        "steps_to_threshold": None if steps is None else round(steps),
    }
