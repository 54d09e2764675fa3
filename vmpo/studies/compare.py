"""Run the arms of a comparison in turn or several at once, on the same seeds and budget."""

import re
import tomllib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import tomli_w

from vmpo.config import Config
from vmpo.config.loading import KEYS, override, stored_config, value_of
from vmpo.config.migrations import FORMER_DEFAULTS, missing_keys
from vmpo.envs.digest import env_digest
from vmpo.errors import InputError, RunError, say
from vmpo.redaction import hidden
from vmpo.storage import folder
from vmpo.storage.checkpoints import Checkpoints
from vmpo.storage.files import write_atomically
from vmpo.storage.reading import env_digests
from vmpo.studies.arms import make_arms
from vmpo.studies.circumstances import objections, recorded
from vmpo.studies.one_run import FINAL_EPISODES, Run, final_score, finish
from vmpo.studies.parallel import finish_at_once
from vmpo.studies.report import Outcome, write_report
from vmpo.studies.shares import Share, shares_of
from vmpo.system.console import forgiving_console
from vmpo.training import launch

_PLAN = "comparison.toml"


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
    """What is finished in `out` is kept, what was interrupted goes on, and what failed is tried again."""
    arms = make_arms(base, vary or ["sync.mode=sync,async"], seeds)
    configs = {name: arm.config for name, arm in arms.items()}
    for number, (name, config) in enumerate(configs.items()):
        _check(config, out / _place(number, name))
    # Of all the runs and not of those that are left, so that the same command gives the same shares.
    parallel = min(parallel, seeds * len(arms))
    shares = shares_of(configs, parallel)
    if not (out / _PLAN).exists():
        folder.require_empty(out, "--out")
    with folder.locked(out):
        runs = _runs(_as_planned(configs, out), range(base.run.seed, base.run.seed + seeds), out)
        _require_one_env(runs)
        errors = _in_turn(runs, shares) if parallel == 1 else _at_once(runs, shares, parallel)
        _require_one_env(runs)  # it may have been edited meanwhile
        outcomes = [
            Outcome(arm, arms[arm].values, config, final_score(config), errors.get(label, ""))
            for arm, label, config in runs
        ]
        say(f"{write_report(outcomes, out, FINAL_EPISODES, threshold, command)}\nSee {out / 'report.md'}")
    if failed := sum(each.final_return is None for each in outcomes):
        raise RunError(f"{failed} of the {len(outcomes)} runs failed. The report has the causes")


def _place(number: int, arm: str) -> str:
    return f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', arm)[:100]}"


def _check(config: Config, place: Path) -> None:
    """An arm that has begun goes on reading its observations as it did."""
    if begun := next(filter(None, (Checkpoints(run).newest() for run in sorted(place.glob("seed-*")))), None):
        launch.check(config, begun.spaces)
    else:
        launch.check_new(config)


def _require_one_env(runs: list[Run]) -> None:
    """Seeds of an env that has been edited since cannot be pooled with new ones."""
    configs, paths = {run.arm: run.config for run in runs}, [(run.arm, Path(run.config.run.dir)) for run in runs]
    today = {arm: env_digest(config) for arm, config in configs.items()}
    others = [path for arm, path in paths if today[arm] and env_digests(path) - {today[arm]}]
    # All of them may be of one earlier version, if nothing is left but to write the report again.
    versions = {(arm, digest) for arm, path in paths for digest in env_digests(path)}
    is_one_version = len(others) == len(runs) and len(versions) == len(configs)
    if others and not (is_one_version and all(final_score(run.config) for run in runs)):
        raise InputError(
            f"the env's code or model has changed since {others[0]}{f' and {len(others) - 1} more' * bool(others[1:])} "
            "trained on it. Undo the change, delete those runs, or give another --out"
        )


def _runs(configs: dict[str, Config], seeds: range, out: Path) -> list[Run]:
    """Seed by seed, so that a machine which slows down over time slows every arm alike."""
    runs: list[Run] = []
    for seed, (number, (name, config)) in product(seeds, enumerate(configs.items())):
        place = f"{_place(number, name)}/seed-{seed}"
        mirror = config.run.mirror and f"{config.run.mirror.rstrip('/')}/{place}"
        config = override(config, {"run.seed": seed, "run.dir": out / place, "run.mirror": mirror})
        runs.append(Run(name, f"[{len(runs) + 1} of {len(seeds) * len(configs)}]", config))
    return runs


def _in_turn(runs: list[Run], shares: dict[str, list[Share]]) -> dict[str, str]:
    errors = {}
    for run in runs:
        say(run.title)
        try:
            if final_score(run.config) is None:
                _require_one_env(runs)
                finish(run.config, shares[run.arm][0])
        except RunError as error:
            say(f"failed: {error}")
            errors[run.label] = str(error)
    return errors


def _at_once(runs: list[Run], shares: dict[str, list[Share]], parallel: int) -> dict[str, str]:
    """What will spoil the times is said first, while it costs nothing to stop."""
    if not (left := [run for run in runs if final_score(run.config) is None]):
        return {}
    coming = [shares[run.arm][0].circumstances for run in left]
    say(f"{len(left)} of {len(runs)} runs to go: {'; '.join(dict.fromkeys(map(str, coming)))}")
    if reasons := objections([*coming, *(each for run in runs for each in recorded(Path(run.config.run.dir)))]):
        say(f"Times will not be comparable: {'; '.join(reasons)}")
    return finish_at_once(left, shares, parallel)


def _as_planned(arms: dict[str, Config], out: Path) -> dict[str, Config]:
    """The seeds and the cluster's address may change between starts, and so may a plan that never began."""

    def plan(configs: dict[str, Config]) -> dict[str, Any]:
        free = {"run": {"seed", "dir"}, "cluster": {"address"}}
        return {name: hidden(config.model_dump(exclude=free)) for name, config in configs.items()}

    if not any(out.glob(f"*/seed-*/{folder.CONFIG}")):
        write_atomically(out / _PLAN, tomli_w.dumps({"arms": plan(arms)}).encode())
        return arms
    saved = tomllib.loads((out / _PLAN).read_text("utf-8"))["arms"]
    stored = {name: stored_config(old) for name, old in saved.items()}
    # Where a key or its default is newer than the plan and was not set, further runs do as the earlier ones did.
    for key, old in (FORMER_DEFAULTS | missing_keys(next(iter(saved.values())))).items():
        if _all_have(stored, key, old) and _all_have(arms, key, KEYS[key].default):
            arms = {name: override(config, {key: old}) for name, config in arms.items()}
    planned = plan(stored)
    if list(planned.items()) != list((wanted := plan(arms)).items()):
        changed = {
            f"{section}.{key}": value
            for name in planned.keys() & wanted.keys()
            for section, table in planned[name].items()
            for key, value in table.items()
            if value != wanted[name][section][key]
        }
        had = ", ".join(f"{key} = {value!r}" for key, value in changed.items()) or f"the arms {', '.join(planned)}"
        raise InputError(f"--out {out} holds a comparison with other settings: {had}. Give those, or another folder")
    return arms


def _all_have(arms: dict[str, Config], key: str, value: Any) -> bool:
    return all(value_of(config, key) == value for config in arms.values())
