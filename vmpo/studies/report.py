"""Put a comparison's report together: the verdict, the tables and the pictures."""

import textwrap
from pathlib import Path

from vmpo.config import Config
from vmpo.storage.history import read_history
from vmpo.studies import caveats
from vmpo.studies.csv_tables import Row, row_of, write_csv
from vmpo.studies.learning_curves import draw_curves
from vmpo.studies.markdown_tables import as_text, differences_table, number, returns_table, speed_table, with_interval
from vmpo.studies.measures import UNITS, Measures
from vmpo.studies.run_scoring import FINAL_EPISODES
from vmpo.studies.runs import Run, by_arm
from vmpo.studies.timeline_plot import draw_timelines
from vmpo.studies.verdict import Difference, Finding, in_words, judge
from vmpo.system.files import write_atomically

_ON_DIFFERENCES = (
    "The intervals are Welch's, over the seeds, and those of one measure hold together at 95% for all pairs of arms. "
    "An arm is called better only if that still holds after a correction for the number of measures. "
    "A difference that passes the first test and not the second is only a hint."
)


def write_report(runs: list[Run], out: Path, threshold: float | None, command: str) -> str:
    """Write the tables, the pictures and report.md. Returns a summary for the console."""
    arms, no_times = by_arm(runs), caveats.times_not_comparable(runs)
    outcomes = {name: [run.outcome for run in own if run.outcome] for name, own in arms.items()}
    measures = Measures(outcomes, threshold, "seconds" if any(run.ran_out_of_time for run in runs) else "env_steps")
    has_episodes = any(run.episodes or run.error for run in runs)
    judged = [each for each in measures.all() if has_episodes and not (each.is_timed and no_times)]
    findings = judge(judged)
    differences = [each for finding in findings for each in finding.differences]
    rows = [row_of(run, measures) for run in runs]
    write_csv(out / "results.csv", rows)
    write_csv(out / "differences.csv", [each._asdict() for each in differences], Difference._fields)
    curves = {name: [each.curve for each in own] for name, own in outcomes.items()}
    marked = measures.threshold if measures.curves else None
    draw_curves(curves, "eval/return", out / "returns.png", threshold=marked, times_compare=not no_times)
    draw_timelines({name: own[0].folder for name, own in arms.items()}, out / "timeline.png")

    verdict = [in_words(findings)] * bool(judged) + [no_times] * bool(no_times)
    if not has_episodes:
        verdict.insert(0, f"No run finished an episode in training, so there is no verdict. {caveats.MORE_EPISODES}")
    if failed := [run for run in runs if run.error]:
        verdict.append(f"{len(failed)} of the runs failed, and count in no figure.")
    notes = [*caveats.on_runs(runs, measures), *caveats.on_scores(runs), *([] if no_times else caveats.on_times(runs))]
    text = [
        "# Comparison",
        f"**{as_text(' '.join(verdict))}**",
        *map(as_text, notes),
        *([differences_table(differences), _ON_DIFFERENCES] if differences else []),
        "![Evaluation return against steps and time](returns.png)",
        "## Return",
        returns_table(measures.finals(), measures.areas(), rows),
        _definitions(measures),
        "## Speed and staleness",
        *[as_text(no_times)] * bool(no_times),
        speed_table(arms, rows),
        "![Who worked when, for each arm's first seed](timeline.png)",
        "## What was run",
        _setting(runs, rows),
        "The command:",
        textwrap.indent(command, " " * 4, lambda _: True),
    ]
    if failed:
        causes = [f"- {as_text(run.arm)}, seed {run.seed}: {as_text(run.error.splitlines()[-1])}" for run in failed]
        text += ["## Failed runs", "\n".join(causes)]
    write_atomically(out / "report.md", ("\n\n".join(text) + "\n").encode())
    return "\n".join([*verdict, *map(_lead, findings), *notes])


def _lead(finding: Finding) -> str:
    lead = finding.lead
    return f"  {lead.measure}, {lead.arm} against {lead.against}: {with_interval(lead)}"


def _definitions(measures: Measures) -> str:
    text = (
        "A mean is given with its 95% interval over the seeds. A final return is the last policy's, over "
        f"{FINAL_EPISODES} episodes of that seed's own."
    )
    return text + bool(measures.curves) * (
        f" The area under the curve is the mean evaluation return over the first {number(measures.area_end)} "
        f"{UNITS[measures.area_axis]}. The threshold is an evaluation return of {measures.threshold:,.6g}."
    )


def _setting(runs: list[Run], rows: list[Row]) -> str:
    """Describe what was run, and where. Where the runs differ in some fact, every value is listed."""

    def budget(config: Config) -> str:
        seconds = config.run.max_seconds
        return f"{config.run.total_steps:,} steps" + f" or {seconds:,g} seconds, whichever ends first" * bool(seconds)

    def backend(config: Config) -> str:
        ray = f"the Ray cluster at {config.cluster.address}" if config.cluster.address else "Ray, on that machine alone"
        return "inline, in one process" if config.cluster.backend == "inline" else ray

    starts = [start for run in runs for start in read_history(run.folder)["starts"]]
    loads = [row["other_load"] for row in rows if row.get("other_load") is not None]
    measured = [f"at most {max(loads):.0%} of a run's cores"] if loads else []
    unmeasured = [f"not measured in {len(runs) - len(loads)} of the runs"] * (len(loads) < len(runs))
    facts = {
        "Env": [run.config.env.title for run in runs],
        "Budget of a run": [budget(run.config) for run in runs],
        "Seeds": [str(run.seed) for run in runs],
        "Hardware of the driver": [start["hardware"] for start in starts if "hardware" in start] or ["not recorded"],
        "Backend": [backend(run.config) for run in runs],
        "Runs": [str(each) for run in runs for each in run.conditions] or ["none trained"],
        "Load from other processes": measured + unmeasured,
    }
    return "\n".join(f"- {name}: {as_text('; '.join(dict.fromkeys(forms)))}" for name, forms in facts.items())
