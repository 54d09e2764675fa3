"""What a reader must know beside the verdict: runs that are missing from a figure, and what the times are worth."""

import numpy as np

from vmpo.policy.evaluation import is_far_above
from vmpo.studies.measures import Measures
from vmpo.studies.runs import Run, by_arm
from vmpo.studies.timing_conditions import why_not_comparable
from vmpo.studies.verdict import listed

MORE_EPISODES = "Raise the budget, lower env.num_envs, or set env.kwargs.max_episode_steps."


def times_not_comparable(runs: list[Run]) -> str:
    """Why the verdict makes no claim on time, or nothing if it may."""
    reasons = why_not_comparable([each for run in runs for each in run.conditions])
    inline = [run.config for run in runs if run.config.cluster.backend == "inline"]
    # These settings change only what is done at the same time, and inline nothing is.
    if any(each.sync != inline[0].sync for each in inline):
        reasons.insert(0, "the inline backend makes the samplers and the learner take turns, so async cannot overlap")
    elif any(each.cluster.samplers != inline[0].cluster.samplers for each in inline):
        reasons.insert(0, "the inline backend makes the samplers take turns, so more of them cannot be faster")
    if not reasons:
        return ""
    also = ", nor on final return or area, as the budget is in seconds" * any(run.ran_out_of_time for run in runs)
    return f"Times are not comparable: {'; '.join(reasons)}. So no claim is made on time{also}."


def on_times(runs: list[Run]) -> list[str]:
    """How far comparable times carry over to other ways of running."""
    conditions, said = [each for run in runs for each in run.conditions], []
    if all(run.config.cluster.backend == "inline" for run in runs):
        said.append(
            "The runs were inline, where the samplers and the learner take turns. The times compare the arms' "
            "total work, and say nothing of their speed on Ray."
        )
    if any(each.parallel > 1 for each in conditions):
        how = "; ".join(dict.fromkeys(map(str, conditions)))
        said.append(f"The runs went {how}, so their times compare with each other, but not with a run's alone.")
    in_async = [run for run in runs if (run.config.sync.mode, run.config.cluster.backend) == ("async", "ray")]
    if any(each.cores == 1 for run in in_async for each in run.conditions if not each.on_cluster):
        said.append("On one core async cannot sample while it trains, so its gain in speed does not show.")
    return said


def on_runs(runs: list[Run], measures: Measures) -> list[str]:
    """The runs that lack a figure, and how they are counted."""
    said, finished = [], [run for run in runs if run.outcome]
    if 0 < (empty := sum(not run.episodes for run in finished)) < len(runs):
        said.append(f"In {empty} of the runs no episode finished in training. {MORE_EPISODES}")
    if partial := len(finished) - len(measures.curves):
        said.append(
            f"No area or time to the threshold is known for {partial} of the runs, which were not scored from their "
            "start, as in earlier releases. Delete their folders to train them again."
        )
    if measures.curves and len(measures.censored) == len(measures.curves):
        said.append(f"No run reached the threshold of {measures.threshold:,.6g}.")
    elif measures.censored:
        limits = [f"{measures.time_limit('env_steps'):,.0f} steps", f"{measures.time_limit('seconds'):,.1f} seconds"]
        said.append(
            f"{len(measures.censored)} of the runs never reached the threshold. So that they count, every run's time "
            f"to it is capped at {listed(limits)}, where the first of them ended."
        )
    return said


def on_scores(runs: list[Run]) -> list[str]:
    """What the final returns leave out: episodes that faulted, and a higher score with sampled actions."""
    said, means, is_higher = [], [], False
    for name, own in by_arm(runs).items():
        scores = [score for run in own if (score := run.score())]
        in_training = sum(run.lines[-1]["env/faults"] for run in own if run.lines)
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
