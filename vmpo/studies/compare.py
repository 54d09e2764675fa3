"""`vmpo compare`: train each arm on the same seeds and budget, score the runs, and write the report."""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from itertools import product
from pathlib import Path

import tomli_w

from vmpo.config import Config
from vmpo.config.loading import KEYS, KWARGS, changed_keys, override, shown, stored_config, value_of
from vmpo.envs.digest import env_digest
from vmpo.errors import InputError, RunError, say
from vmpo.policy.trust import ALL_KEYS
from vmpo.redaction import hidden
from vmpo.storage import folder
from vmpo.storage.checkpoints import newest_checkpoint
from vmpo.storage.history import env_digests
from vmpo.studies.arms import PLAN, Arm, arm_folder, make_arms, stored_arms
from vmpo.studies.curves import FINAL_SCORE
from vmpo.studies.machine_load import LoadMeter
from vmpo.studies.parallel_runs import train_at_once
from vmpo.studies.report import write_report
from vmpo.studies.resource_shares import Share, divide_resources
from vmpo.studies.run_scoring import score_run
from vmpo.studies.runs import Run
from vmpo.studies.timing_conditions import add_conditions, conditions_of, why_not_comparable
from vmpo.system.console import forgiving_console
from vmpo.system.files import write_atomically
from vmpo.training.launch import resume
from vmpo.training.preflight import checked_start

_MAY_CHANGE = ("run.seed", "run.dir", "cluster.address")
_ONLY_FROM_THE_COMMAND = (*ALL_KEYS, *KWARGS, *_MAY_CHANGE, "run.mirror", "run.init_from")  # may name code or secrets


@forgiving_console()
def compare(
    base: Config,
    vary: Sequence[str],
    seeds: int,
    out: Path,
    threshold: float | None = None,
    command: str = "",
    parallel: int = 1,
) -> None:
    """Run a comparison in `out`: keep finished runs, resume interrupted ones, and retry failed ones."""
    arms = make_arms(base, vary or ["sync.mode=sync,async"], seeds)
    if not (out / PLAN).exists():
        folder.require_empty(out, "--out")
    if has_begun := any(map(folder.has_trained, out.glob("*/seed-*"))):
        arms = _as_planned(arms, base, out)
    runs = _runs(arms, range(base.run.seed, base.run.seed + seeds), out)
    for run in runs[: len(arms)]:
        checked_start(run.config, newest_checkpoint(run.folder) if folder.has_trained(run.folder) else None)
    parallel = min(parallel, len(runs))  # count finished runs too, so that a restart gives the same shares
    shares = {name: divide_resources(arm.config, parallel) for name, arm in arms.items()}

    def prepare(run: Run, place: int) -> Share:
        """Write the run's config, so that `resume` can train it whether it is new or partly trained."""
        _require_one_env([run, runs[0]])  # the env may have been edited since the first run
        say(f"{run.label} {run.arm}, seed {run.seed}")
        share = shares[run.arm][place]
        folder.clear_if_untrained(run.folder)  # it may have failed at once, with other settings
        folder.write_config(run.folder, override(run.config, {"cluster.samplers": share.samplers}))
        if not folder.has_trained(run.folder):
            shutil.rmtree(run.folder / folder.CURVE_WEIGHTS, ignore_errors=True)
            (run.folder / folder.CURVE_WEIGHTS).mkdir()
        add_conditions(run.folder, share.conditions)
        return share

    with folder.locked(out):
        if not has_begun:
            plan = {name: hidden(arm.config.model_dump()) for name, arm in arms.items()}
            write_atomically(out / PLAN, tomli_w.dumps({"arms": plan}).encode())
        _require_one_env(runs)
        untrained = [run for run in runs if not (run.folder / FINAL_SCORE).exists()]
        if parallel > 1 and untrained:
            _say_conditions(runs, [shares[run.arm][0] for run in untrained])
            train_at_once(untrained, prepare, parallel)
        for run in runs:
            try:
                if parallel == 1 and run in untrained:
                    with closing(LoadMeter(run.folder, os.getpid(), prepare(run, 0))):
                        resume(run.folder, trust=True)
                if not run.error and run.score() is None:
                    score_run(run)  # no run is training now, so this slows none
            except RunError as error:
                say(f"failed: {error}")
                run.error = str(error)
        _require_one_env(runs)  # it may have been edited meanwhile
        say(f"{write_report(runs, out, threshold, command)}\nSee {out / 'report.md'}")
    if failed := sum(bool(run.error) for run in runs):
        raise RunError(f"{failed} of the {len(runs)} runs failed. The report has the causes")


def _as_planned(arms: dict[str, Arm], base: Config, out: Path) -> dict[str, Arm]:
    """The arms of a comparison that has begun. A key that the command leaves out keeps its stored value."""
    plan = {name: stored_config(old) for name, old in stored_arms(out).items()}
    refusal = f"--out {out} holds a comparison with other settings: {{}}. Give those, or another folder"
    if list(plan) != list(arms):
        raise InputError(refusal.format(f"the arms {', '.join(plan)}"))
    given = {f"{section}.{name}" for section, settings in base for name in settings.model_fields_set}
    planned = {}
    for (name, arm), stored in zip(arms.items(), plan.values(), strict=True):
        left_out = KEYS.keys() - given - arm.values.keys() - set(_ONLY_FROM_THE_COMMAND)
        config = override(arm.config, {key: value_of(stored, key) for key in left_out})
        if other := [key for key in changed_keys(config, stored) if key not in _MAY_CHANGE]:
            raise InputError(refusal.format(", ".join(f"{key} = {shown(stored, key)!r}" for key in other)))
        planned[name] = arm._replace(config=config)
    return planned


def _runs(arms: dict[str, Arm], seeds: range, out: Path) -> list[Run]:
    """List the runs seed by seed, so that a machine which slows down over time slows every arm alike."""
    runs: list[Run] = []
    for seed, (number, (name, arm)) in product(seeds, enumerate(arms.items())):
        place = f"{arm_folder(number, name)}/seed-{seed}"
        mirror = arm.config.run.mirror and f"{arm.config.run.mirror.rstrip('/')}/{place}"
        config = override(arm.config, {"run.seed": seed, "run.dir": out / place, "run.mirror": mirror})
        runs.append(Run(name, arm.values, config, label=f"[{len(runs) + 1} of {len(seeds) * len(arms)}]"))
    return runs


def _require_one_env(runs: list[Run]) -> None:
    """Refuse to pool runs that trained on different versions of an env's code."""
    today = {arm: env_digest(config) for arm, config in {run.arm: run.config for run in runs}.items()}
    trained_on = [(run, env_digests(run.folder)) for run in runs]
    others = [run.folder for run, digests in trained_on if today[run.arm] and digests - {today[run.arm]}]
    # All of them may be of one earlier version, if nothing is left but to write the report again.
    versions = {(run.arm, digest) for run, digests in trained_on for digest in digests}
    is_one_version = len(others) == len(runs) and len(versions) == len(today)
    if others and not (is_one_version and all(run.score() for run in runs)):
        raise InputError(
            f"the env's code or model has changed since {others[0]}{f' and {len(others) - 1} more' * bool(others[1:])} "
            "trained on it. Undo the change, delete those runs, or give another --out"
        )


def _say_conditions(runs: list[Run], shares: list[Share]) -> None:
    """Print the runs' resources, and warn of anything that will spoil the timings, before training starts."""
    coming = [share.conditions for share in shares]
    say(f"{len(shares)} of {len(runs)} runs to go: {'; '.join(dict.fromkeys(map(str, coming)))}")
    if reasons := why_not_comparable([*coming, *(each for run in runs for each in conditions_of(run.folder))]):
        say(f"Times will not be comparable: {'; '.join(reasons)}")
