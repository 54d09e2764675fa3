"""The table, plots and report of a comparison."""

import csv
import io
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
from vmpo.storage.files import write_atomically
from vmpo.storage.folder import starts
from vmpo.storage.metrics import read_lines
from vmpo.studies.circumstances import Circumstances, objections, recorded
from vmpo.studies.curves import Lines, draw_curves, training_curve
from vmpo.studies.statistics import Seeds, margin, verdict
from vmpo.studies.timeline import draw_timelines
from vmpo.training.ending import episodes_ended

_LAG = "sync/unrolls_at_lag_"
_THRESHOLD_SHARE = 0.8


@dataclass
class Outcome:
    arm: str
    varied: dict[str, str]
    config: Config
    score: dict[str, Any] | None  # as final.json has it. None if the run failed
    error: str = ""

    @property
    def final_return(self) -> float | None:
        return self.score["return_mean"] if self.score else None

    @property
    def seed(self) -> int:
        return self.config.run.seed

    @property
    def folder(self) -> Path:
        return Path(self.config.run.dir)

    @cached_property
    def lines(self) -> Lines:
        return read_lines(self.folder / "metrics.jsonl")

    @cached_property
    def history(self) -> list[Circumstances]:
        return recorded(self.folder)


def write_report(outcomes: list[Outcome], out: Path, episodes: int, threshold: float | None, command: str) -> str:
    """Write results.csv, the plots and report.md. Returns the verdict, and what must be said of the times."""
    arms = {each.arm: [other for other in outcomes if other.arm == each.arm] for each in outcomes}
    threshold = _default_threshold(outcomes) if threshold is None else threshold
    rows = [_row(each, threshold) for each in outcomes]
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(out / "results.csv", table.getvalue().encode())
    draw_curves({name: [each.lines for each in runs] for name, runs in arms.items()}, out / "returns.png")
    timelines = {name: read_lines(runs[0].folder / "timeline.jsonl") for name, runs in arms.items()}
    draw_timelines(timelines, out / "timeline.png")

    finished = {name: [row for row in rows if row["arm"] == name and row["status"] == "finished"] for name in arms}
    failed = [each for each in outcomes if each.final_return is None]
    sentence, caveats, remarks = _verdict(arms), _caveats(outcomes), _remarks(arms)
    has_curves = any("episode/return" in line for each in outcomes for line in each.lines)
    text = [
        "# Comparison",
        f"**{_text(sentence)}**",
        *map(_text, [*remarks, *caveats]),
        _setting(outcomes),
        "The command:",
        textwrap.indent(command, " " * 4, lambda _: True),
    ]
    text += ["![Return against steps and time](returns.png)", "## Return"]
    text.append(_table([_returns(runs, [row for row in rows if row["arm"] == name]) for name, runs in arms.items()]))
    text.append(
        f"A final return is the last policy's, evaluated over {episodes} episodes of that seed's own, and its interval "
        "is Student's, at 95% over the seeds."
        + (f" The threshold is a training return of {threshold:,.5g}." if has_curves else "")
    )
    text += ["## Speed and staleness", *map(_text, caveats)]
    text.append(_table([_speed(name, finished[name], runs) for name, runs in arms.items()]))
    text += ["## Timeline", "![Who worked when, for each arm's first seed](timeline.png)"]
    if failed:
        causes = [f"- {_text(each.arm)}, seed {each.seed}: {_text(each.error.splitlines()[-1])}" for each in failed]
        text += ["## Failed runs", "\n".join(causes)]
    write_atomically(out / "report.md", ("\n\n".join(text) + "\n").encode())
    return "\n".join([sentence, *remarks, *caveats])


def _verdict(arms: dict[str, list[Outcome]]) -> str:
    runs, total = [each for own in arms.values() for each in own if each.score], sum(map(len, arms.values()))
    sentence = verdict({name: _seeds(own) for name, own in arms.items()}, total - len(runs))
    if not (empty := sum(not _episodes(each) for each in runs)):
        return sentence
    advice = "Raise the budget, lower env.num_envs, or set env.kwargs.max_episode_steps."
    if empty == total:
        return f"No run finished an episode in training, so there are no curves and no verdict. {advice}"
    return f"{sentence} In {empty} of the runs no episode finished in training, so they have no curve. {advice}"


def _seeds(runs: list[Outcome]) -> Seeds:
    scores = [each.score for each in runs if each.score]
    return Seeds([each["return_mean"] for each in scores], sum(map(variance_of_mean, scores)) / max(len(scores), 1))


def _remarks(arms: dict[str, list[Outcome]]) -> list[str]:
    """What the final returns leave out: episodes that faulted, and a higher score with sampled actions."""
    said, means, is_higher = [], [], False
    for name, runs in arms.items():
        scores = [each.score for each in runs if each.score]
        scored, trained = sum(each["faults"] for each in scores), sum(map(_faults, runs))
        if scored or trained:
            said.append(
                f"With {name}, faults cut short {trained:,} episodes in training and {scored:,} in the final "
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


def _faults(outcome: Outcome) -> int:
    return outcome.lines[-1]["env/faults"] if outcome.lines else 0


def _caveats(outcomes: list[Outcome]) -> list[str]:
    """Whether the times can be compared. There is nothing to say of runs that took turns on the same cores."""
    history, said = [each for run in outcomes for each in run.history], []
    if reasons := objections(history):
        spoilt = ["steps/s", "waiting", "the seconds to the threshold"]
        spoilt += ["async's lag"] * any(run.config.sync.mode == "async" for run in outcomes)
        spoilt += ["the returns, as the budget is in seconds"] * any(run.config.run.max_seconds for run in outcomes)
        said.append(
            f"Times are not comparable: {'; '.join(reasons)}. That affects {', '.join(spoilt[:-1])} and {spoilt[-1]}."
        )
    elif any(each.parallel > 1 for each in history):
        how = "; ".join(dict.fromkeys(map(str, history)))
        said.append(f"The runs went {how}, so their times compare with each other, but not with a run's alone.")
    overlapping = [run for run in outcomes if (run.config.sync.mode, run.config.cluster.backend) == ("async", "ray")]
    if any(each.parallel > 1 and each.cores == 1 for run in overlapping for each in run.history if not each.on_cluster):
        said.append("On one core async cannot sample while it trains, so its gain in speed does not show.")
    return said


def _episodes(outcome: Outcome) -> int:
    return episodes_ended(outcome.lines)


def _setting(outcomes: list[Outcome]) -> str:
    """What was run, and where. A fact that differs between runs is given in each of its forms."""

    def budget(config: Config) -> str:
        seconds = config.run.max_seconds
        return f"{config.run.total_steps:,} steps" + f" or {seconds:,g} seconds, whichever ends first" * bool(seconds)

    def backend(config: Config) -> str:
        ray = f"the Ray cluster at {config.cluster.address}" if config.cluster.address else "Ray, on that machine alone"
        return "inline, in one process" if config.cluster.backend == "inline" else ray

    hardware = [start["hardware"] for each in outcomes for start in starts(each.folder) if "hardware" in start]
    facts = {
        "Env": [each.config.env.title for each in outcomes],
        "Budget of a run": [budget(each.config) for each in outcomes],
        "Seeds": [str(each.seed) for each in outcomes],
        "Hardware of the driver": hardware or ["not recorded"],
        "Backend": [backend(each.config) for each in outcomes],
        "Runs": [str(each) for run in outcomes for each in run.history] or ["none trained"],
    }
    return "\n".join(f"- {name}: {_text('; '.join(dict.fromkeys(forms)))}" for name, forms in facts.items())


def _default_threshold(outcomes: list[Outcome]) -> float:
    """Most of the way from where the runs start to where the median one peaks."""
    curves = [curve for each in outcomes if len(curve := training_curve(each.lines, "seconds")[1])]
    start, peak = np.median([(curve[0], curve.max()) for curve in curves] or [(0, 0)], axis=0)
    return float(f"{start + _THRESHOLD_SHARE * (peak - start):.3g}")


def _row(outcome: Outcome, threshold: float) -> dict[str, Any]:
    row = {"arm": outcome.arm, "seed": outcome.seed, "final_return": outcome.final_return, "error": outcome.error}
    if score := outcome.score:
        row["final_return_stochastic"] = (score.get("stochastic") or {}).get("return_mean")
        row["final_faults"] = score["faults"]
    row["status"] = "failed" if outcome.final_return is None else "finished"
    row |= outcome.varied
    if not (lines := outcome.lines):
        return row
    last, (seconds, returns) = lines[-1], training_curve(lines, "seconds")
    trained = _lags(lines).total()
    return row | {
        "env_steps": last["env_steps"],
        "seconds": last["seconds"],
        "episodes": _episodes(outcome),
        "faults": _faults(outcome),
        "seconds_to_threshold": next(iter(seconds[returns >= threshold]), None),
        "steps_per_second": last["env_steps"] / last["seconds"],
        "lag_mean": np.mean([line["sync/lag_mean"] for line in lines]),
        "dropped_share": last["sync/dropped"] / (trained + last["sync/dropped"]),
        "sampler_wait_share": sum(line["time/sampler_wait"] for line in lines) / last["seconds"],
        "learner_wait_share": sum(line["time/learner_wait"] for line in lines) / last["seconds"],
        "parallel": " ".join(dict.fromkeys(str(each.parallel) for each in outcome.history)),
        "cores": " ".join(dict.fromkeys(str(each.cores) for each in outcome.history if each.cores)),
    }


def _lags(lines: Lines) -> Counter[int]:
    lags: Counter[int] = Counter()
    for line in lines:
        lags.update({int(key.removeprefix(_LAG)): count for key, count in line.items() if key.startswith(_LAG)})
    return lags


def _returns(runs: list[Outcome], rows: list[dict[str, Any]]) -> dict[str, str]:
    def by_seed(column: str, form: str, otherwise: str) -> str:
        return "; ".join(otherwise if row.get(column) is None else format(row[column], form) for row in rows)

    seeds = _seeds(runs)
    interval = f" ± {margin(seeds):,.4g}" if len(seeds.returns) > 1 else ""
    return {
        "Arm": _text(runs[0].arm),
        "Final return": f"{seeds.mean:,.5g}{interval}" if seeds.returns else "none",
        "By seed": by_seed("final_return", ",.5g", "failed"),
        "Seconds to the threshold": by_seed("seconds_to_threshold", ",.1f", "never")
        if any("episode/return" in line for each in runs for line in each.lines)
        else "no episodes",
    }


def _speed(arm: str, rows: list[dict[str, Any]], runs: list[Outcome]) -> dict[str, str]:
    def mean(column: str, form: str) -> str:
        return format(np.mean([row[column] for row in rows]), form) if rows else "none"

    lags = _lags([line for each in runs if each.final_return is not None for line in each.lines])
    return {
        "Arm": _text(arm),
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
