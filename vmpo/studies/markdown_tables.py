"""The tables of report.md, and how it writes numbers and a user's words."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from vmpo.redaction import redacted
from vmpo.studies.csv_tables import Row
from vmpo.studies.runs import Run
from vmpo.studies.statistics import Seeds, margin
from vmpo.studies.verdict import Difference


def as_text(text: str) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(redacted(text).split()))


def number(value: float, digits: int = 4) -> str:
    """With that many significant digits, but no exponent for a large one."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:,.{digits}g}"


def with_interval(each: Difference) -> str:
    def shown(value: float) -> str:
        return f"{value:,.3f}" if each.kind == "ratio" else "+" * (value > 0) + number(value, 3)

    interval = "the seeds tie" if each.low is None or each.high is None else f"{shown(each.low)} to {shown(each.high)}"
    return f"{shown(each.value)}{' times' * (each.kind == 'ratio')} ({interval})"


def differences_table(differences: Sequence[Difference]) -> str:
    def better(each: Difference) -> str:
        none = 1 if each.kind == "ratio" else 0
        excludes_none = each.low is not None and each.high is not None and not each.low <= none <= each.high
        return as_text(each.better) or ("only a hint" if excludes_none else "cannot tell")

    rows = [
        {
            "Measure": each.measure.capitalize(),
            "Arm": as_text(each.arm),
            "Against": as_text(each.against),
            "Difference (95% interval)": with_interval(each),
            "Better": better(each),
        }
        for each in differences
    ]
    return _table(rows)


def returns_table(finals: Mapping[str, Seeds], areas: Mapping[str, Seeds], rows: Sequence[Row]) -> str:
    def by_seed(arm: str, column: str) -> str:
        def cell(row: Row) -> str:
            if row.get(column) is not None:
                return number(row[column])
            return "failed" if row["error"] else "never" if row.get("reached_threshold") == 0 else "unknown"

        return "; ".join(cell(row) for row in rows if row["arm"] == arm)

    return _table(
        [
            {
                "Arm": as_text(arm),
                "Final return": _mean(finals[arm]),
                "By seed": by_seed(arm, "final_return"),
                "Area under the curve": _mean(areas[arm]),
                "Steps to the threshold": by_seed(arm, "steps_to_threshold"),
                "Seconds to the threshold": by_seed(arm, "seconds_to_threshold"),
            }
            for arm in finals
        ]
    )


def speed_table(arms: Mapping[str, Sequence[Run]], rows: Sequence[Row]) -> str:
    def cells(arm: str) -> dict[str, str]:
        def values(column: str) -> list[float]:
            return [row[column] for row in rows if row["arm"] == arm and not row["error"]]

        def share(column: str, form: str) -> str:
            return format(np.mean(values(column)), form) if values(column) else "none"

        lags = sum((run.lags for run in arms[arm] if not run.error), Counter[int]())
        return {
            "Arm": as_text(arm),
            "Steps/s": _mean(Seeds(values("steps_per_second"))),
            "Unrolls by lag": ", ".join(f"{lag}: {count / lags.total():.0%}" for lag, count in sorted(lags.items())),
            "Dropped": share("dropped_share", ".1%"),
            "Samplers wait": share("sampler_wait_share", ".0%"),
            "Learner waits": share("learner_wait_share", ".0%"),
        }

    return _table([cells(arm) for arm in arms])


def _mean(seeds: Seeds) -> str:
    if len(seeds.values) < 2:
        return number(seeds.mean) if seeds.values else "none"
    return f"{number(seeds.mean)} ± {number(margin(seeds), 3)}"


def _table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)
