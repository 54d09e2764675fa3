"""Run the arms of a comparison in turn, on the same seeds and budget."""

import json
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
from vmpo.errors import InputError, RunError, say
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import load_policy
from vmpo.storage import folder
from vmpo.storage.files import write_atomically
from vmpo.studies.arms import make_arms
from vmpo.studies.report import Outcome, write_report
from vmpo.training import launch

FINAL_EPISODES = 30
_PLAN, _FINAL = "comparison.toml", "final.json"


def compare(
    base: Config, vary: Sequence[str], seeds: int, out: Path, threshold: float | None = None, command: str = ""
) -> None:
    """What is finished in `out` is kept, what was interrupted goes on, and what failed is tried again."""
    arms = make_arms(base, vary or ["sync.mode=sync,async"], seeds)
    for arm in arms.values():
        launch.check(arm.config)
    if not (out / _PLAN).exists():
        folder.require_empty(out, "--out")
    with folder.locked(out):
        configs = _as_planned({name: arm.config for name, arm in arms.items()}, out)
        outcomes: list[Outcome] = []
        # Seed by seed, so that a machine which slows down over time slows every arm alike.
        for seed, (number, (name, config)) in product(
            range(base.run.seed, base.run.seed + seeds), enumerate(configs.items())
        ):
            say(f"[{len(outcomes) + 1} of {seeds * len(arms)}] {name}, seed {seed}")
            place = f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', name)[:100]}/seed-{seed}"
            mirror = config.run.mirror and f"{config.run.mirror.rstrip('/')}/{place}"
            config = override(config, {"run.seed": seed, "run.dir": out / place, "run.mirror": mirror})
            try:
                outcomes.append(Outcome(name, arms[name].values, config, _finish(config)))
            except RunError as error:
                say(f"failed: {error}")
                outcomes.append(Outcome(name, arms[name].values, config, None, str(error)))
        say(f"{write_report(outcomes, out, FINAL_EPISODES, threshold, command)}\nSee {out / 'report.md'}")
    if failed := sum(each.final_return is None for each in outcomes):
        raise RunError(f"{failed} of the {len(outcomes)} runs failed. The report has the causes")


def _as_planned(arms: dict[str, Config], out: Path) -> dict[str, Config]:
    """The seeds and the cluster's address may change between starts, and so may a plan that never began."""

    def plan(configs: dict[str, Config]) -> dict[str, Any]:
        free = {"run": {"seed", "dir"}, "cluster": {"address"}}
        return {name: config.model_dump(exclude=free) for name, config in configs.items()}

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


def _finish(config: Config) -> float:
    path = Path(config.run.dir)
    if not (path / _FINAL).exists():
        if (path / folder.CONFIG).exists():
            launch.resume(path, {"cluster.address": config.cluster.address})
        else:
            launch.train(config)
        score = evaluate(load_policy(path), FINAL_EPISODES)
        write_atomically(path / _FINAL, json.dumps(score.summary()).encode())
    return json.loads((path / _FINAL).read_bytes())["return_mean"]
