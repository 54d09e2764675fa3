"""The table, plots and report of a comparison."""

import csv
import io
import json
import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vmpo.config import Config
from vmpo.policy.evaluation import is_far_above, variance_of_mean
from vmpo.redaction import redacted
from vmpo.storage.checkpoints import saved_rounds
from vmpo.storage.folder import read_config
from vmpo.storage.history import read_history
from vmpo.storage.metrics import Line, read_rounds
from vmpo.studies.learning_curves import draw_curves, training_curve
from vmpo.studies.statistics import Seeds, margin, verdict
from vmpo.studies.timeline_plot import draw_timelines
from vmpo.studies.timing_conditions import Conditions, conditions_of, why_not_comparable
from vmpo.system.files import write_atomically

FINAL_SCORE, FINAL_EPISODES = "final.json", 30
_LAG = "sync/unrolls_at_lag_"
_THRESHOLD_SHARE = 0.8


@dataclass(eq=False)
class Run:
    """One seed of one arm. Read its cached properties only after it has ended."""

    arm: str
    varied: dict[str, str]
    config: Config
    label: str = ""  # on the console, as in [2 of 6]
    error: str = ""

    @property
    def folder(self) -> Path:
        return Path(self.config.run.dir)

    @property
    def seed(self) -> int:
        return self.config.run.seed

    def score(self) -> dict[str, Any] | None:
        """The final score, or None if not yet scored on its own seed. With no checkpoint, an older score counts."""
        path = self.folder / FINAL_SCORE
        score = json.loads(path.read_bytes()) if path.exists() else None
        return score if score and ("seed" in score or not saved_rounds(self.folder)) else None

    @cached_property
    def lines(self) -> list[Line]:
        return read_rounds(self.folder)

    @cached_property
    def episodes(self) -> int:
        """How many episodes finished in training. Earlier releases logged that number as `episode/count`."""
        return sum(line["episode/ended" if "episode/ended" in line else "episode/count"] for line in self.lines)

    @cached_property
    def conditions(self) -> list[Conditions]:
        recorded = conditions_of(self.folder)
        shared_a_cluster = any(each.on_cluster and each.parallel > 1 for each in recorded)
        wanted = read_config(self.folder).cluster.samplers if shared_a_cluster else 0
        if any(line["samplers/alive"] < wanted for line in self.lines):
            return [each._replace(crowding="a run had fewer samplers than its share for a time") for each in recorded]
        return recorded


def write_report(runs: list[Run], out: Path, threshold: float | None, command: str) -> str:
    """Write results.csv, the plots and report.md. Returns the verdict, with its remarks and caveats."""
    arms = {run.arm: [other for other in runs if other.arm == run.arm] for run in runs}
    threshold = _default_threshold(runs) if threshold is None else threshold
    rows = [_row(run, threshold) for run in runs]
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(out / "results.csv", table.getvalue().encode())
    draw_curves({name: [run.lines for run in own] for name, own in arms.items()}, out / "returns.png")
    draw_timelines({name: own[0].folder for name, own in arms.items()}, out / "timeline.png")

    arm_rows = {name: [row for row in rows if row["arm"] == name] for name in arms}
    sentence, remarks, caveats = _verdict(arms), _remarks(arms), _caveats(runs)
    text = [
        "# Comparison",
        f"**{_text(sentence)}**",
        *map(_text, [*remarks, *caveats]),
        _setting(runs),
        "The command:",
        textwrap.indent(command, " " * 4, lambda _: True),
        "![Return against steps and time](returns.png)",
        "## Return",
        _table([_returns(own, arm_rows[name]) for name, own in arms.items()]),
        f"A final return is the last policy's, evaluated over {FINAL_EPISODES} episodes of that seed's own, and its "
        "interval is Student's, at 95% over the seeds."
        + (f" The threshold is a training return of {threshold:,.5g}." if _has_curve(runs) else ""),
        "## Speed and staleness",
        *map(_text, caveats),
        _table([_speed(own, arm_rows[name]) for name, own in arms.items()]),
        "## Timeline",
        "![Who worked when, for each arm's first seed](timeline.png)",
    ]
    if failed := [run for run in runs if run.error]:
        causes = [f"- {_text(run.arm)}, seed {run.seed}: {_text(run.error.splitlines()[-1])}" for run in failed]
        text += ["## Failed runs", "\n".join(causes)]
    write_atomically(out / "report.md", ("\n\n".join(text) + "\n").encode())
    return "\n".join([sentence, *remarks, *caveats])


def _scores(runs: list[Run]) -> list[dict[str, Any]]:
    return [score for run in runs if (score := run.score())]


def _seeds(runs: list[Run]) -> Seeds:
    scores = _scores(runs)
    return Seeds([each["return_mean"] for each in scores], sum(map(variance_of_mean, scores)) / max(len(scores), 1))


def _has_curve(runs: list[Run]) -> bool:
    return any("episode/return" in line for run in runs for line in run.lines)


def _verdict(arms: dict[str, list[Run]]) -> str:
    finished, total = [run for own in arms.values() for run in own if not run.error], sum(map(len, arms.values()))
    sentence = verdict({name: _seeds(own) for name, own in arms.items()}, total - len(finished))
    if not (empty := sum(not run.episodes for run in finished)):
        return sentence
    advice = "Raise the budget, lower env.num_envs, or set env.kwargs.max_episode_steps."
    if empty == total:
        return f"No run finished an episode in training, so there are no curves and no verdict. {advice}"
    return f"{sentence} In {empty} of the runs no episode finished in training, so they have no curve. {advice}"


def _remarks(arms: dict[str, list[Run]]) -> list[str]:
    """What the final returns leave out: episodes that faulted, and a higher score with sampled actions."""
    said, means, is_higher = [], [], False
    for name, runs in arms.items():
        scores = _scores(runs)
        in_training = sum(run.lines[-1]["env/faults"] for run in runs if run.lines)
        if (in_scoring := sum(each["faults"] for each in scores)) or in_training:
            said.append(
                f"With {name}, faults cut short {in_training:,} episodes in training and {in_scoring:,} in the final "
                "evaluations. They count in no return."
            )
        if both := [each for each in scores if each.get("stochastic")]:
            sampled = [each["stochastic"] for each in both]
            means.append(f"{np.mean([each['return_mean'] for each in sampled]):,.5g} for {name}")
            is_higher |= is_far_above(sampled, both)
    if is_higher:
        said.append(
            f"Sampled actions score far higher than the most likely ones: {'; '.join(means)}. "
            "With eval.stochastic, the verdict is on those."
        )
    return said


def _caveats(runs: list[Run]) -> list[str]:
    """Notes on whether the runs' times can be compared. There are none if they took turns on the same cores."""
    conditions, said = [each for run in runs for each in run.conditions], []
    if reasons := why_not_comparable(conditions):
        affected = ["steps/s", "waiting", "the seconds to the threshold"]
        affected += ["async's lag"] * any(run.config.sync.mode == "async" for run in runs)
        affected += ["the returns, as the budget is in seconds"] * any(run.config.run.max_seconds for run in runs)
        listed = f"{', '.join(affected[:-1])} and {affected[-1]}"
        said.append(f"Times are not comparable: {'; '.join(reasons)}. That affects {listed}.")
    elif any(each.parallel > 1 for each in conditions):
        how = "; ".join(dict.fromkeys(map(str, conditions)))
        said.append(f"The runs went {how}, so their times compare with each other, but not with a run's alone.")
    in_async = [run for run in runs if (run.config.sync.mode, run.config.cluster.backend) == ("async", "ray")]
    if any(each.parallel > 1 and each.cores == 1 for run in in_async for each in run.conditions if not each.on_cluster):
        said.append("On one core async cannot sample while it trains, so its gain in speed does not show.")
    return said


def _setting(runs: list[Run]) -> str:
    """Describe what was run, and where. Where the runs differ in some fact, every value is listed."""

    def budget(config: Config) -> str:
        seconds = config.run.max_seconds
        return f"{config.run.total_steps:,} steps" + f" or {seconds:,g} seconds, whichever ends first" * bool(seconds)

    def backend(config: Config) -> str:
        ray = f"the Ray cluster at {config.cluster.address}" if config.cluster.address else "Ray, on that machine alone"
        return "inline, in one process" if config.cluster.backend == "inline" else ray

    starts = [start for run in runs for start in read_history(run.folder)["starts"]]
    facts = {
        "Env": [run.config.env.title for run in runs],
        "Budget of a run": [budget(run.config) for run in runs],
        "Seeds": [str(run.seed) for run in runs],
        "Hardware of the driver": [start["hardware"] for start in starts if "hardware" in start] or ["not recorded"],
        "Backend": [backend(run.config) for run in runs],
        "Runs": [str(each) for run in runs for each in run.conditions] or ["none trained"],
    }
    return "\n".join(f"- {name}: {_text('; '.join(dict.fromkeys(forms)))}" for name, forms in facts.items())


def _default_threshold(runs: list[Run]) -> float:
    """Most of the way from where the runs start to where the median one peaks."""
    curves = [curve for run in runs if len(curve := training_curve(run.lines, "seconds")[1])]
    start, peak = np.median([(curve[0], curve.max()) for curve in curves] or [(0, 0)], axis=0)
    return float(f"{start + _THRESHOLD_SHARE * (peak - start):.3g}")


def _row(run: Run, threshold: float) -> dict[str, Any]:
    score = run.score() or {}
    row = {"arm": run.arm, "seed": run.seed, "final_return": score.get("return_mean"), "error": run.error}
    row["final_return_stochastic"] = (score.get("stochastic") or {}).get("return_mean")
    row |= {"final_faults": score.get("faults"), "status": "failed" if run.error else "finished", **run.varied}
    if not (lines := run.lines):
        return row
    last, (seconds, returns) = lines[-1], training_curve(lines, "seconds")
    return row | {
        "env_steps": last["env_steps"],
        "seconds": last["seconds"],
        "episodes": run.episodes,
        "faults": last["env/faults"],
        "seconds_to_threshold": next(iter(seconds[returns >= threshold]), None),
        "steps_per_second": last["env_steps"] / last["seconds"],
        "lag_mean": np.mean([line["sync/lag_mean"] for line in lines]),
        "dropped_share": last["sync/dropped"] / (_lags(lines).total() + last["sync/dropped"]),
        "sampler_wait_share": sum(line["time/sampler_wait"] for line in lines) / last["seconds"],
        "learner_wait_share": sum(line["time/learner_wait"] for line in lines) / last["seconds"],
        "parallel": " ".join(dict.fromkeys(str(each.parallel) for each in run.conditions)),
        "cores": " ".join(dict.fromkeys(str(each.cores) for each in run.conditions if each.cores)),
    }


def _lags(lines: list[Line]) -> Counter[int]:
    """How many unrolls were trained on at each lag."""
    lags: Counter[int] = Counter()
    for line in lines:
        lags.update({int(key.removeprefix(_LAG)): count for key, count in line.items() if key.startswith(_LAG)})
    return lags


def _returns(runs: list[Run], rows: list[dict[str, Any]]) -> dict[str, str]:
    def by_seed(column: str, form: str, otherwise: str) -> str:
        return "; ".join(otherwise if row.get(column) is None else format(row[column], form) for row in rows)

    seeds, times = _seeds(runs), by_seed("seconds_to_threshold", ",.1f", "never")
    interval = f" ± {margin(seeds):,.4g}" if len(seeds.returns) > 1 else ""
    return {
        "Arm": _text(runs[0].arm),
        "Final return": f"{seeds.mean:,.5g}{interval}" if seeds.returns else "none",
        "By seed": by_seed("final_return", ",.5g", "failed"),
        "Seconds to the threshold": times if _has_curve(runs) else "no episodes",
    }


def _speed(runs: list[Run], rows: list[dict[str, Any]]) -> dict[str, str]:
    def mean(column: str, form: str) -> str:
        finished = [row[column] for row in rows if not row["error"]]
        return format(np.mean(finished), form) if finished else "none"

    lags = _lags([line for run in runs if not run.error for line in run.lines])
    return {
        "Arm": _text(runs[0].arm),
        "Steps/s": mean("steps_per_second", ",.0f"),
        "Unrolls by lag": ", ".join(f"{lag}: {count / lags.total():.0%}" for lag, count in sorted(lags.items())),
        "Dropped": mean("dropped_share", ".1%"),
        "Samplers wait": mean("sampler_wait_share", ".0%"),
        "Learner waits": mean("learner_wait_share", ".0%"),
    }


def _table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def _text(text: str) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(redacted(text).split()))
