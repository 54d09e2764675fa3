"""`vmpo plot`: find the runs, put the seeds of each setting together, and draw one metric."""

import difflib
import json
import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.config.loading import value_of
from vmpo.errors import InputError
from vmpo.redaction import hidden
from vmpo.runtime.sizing import SIZE_KEYS
from vmpo.storage.folder import METRICS, read_config
from vmpo.storage.history import env_digests
from vmpo.storage.metrics import read_rounds
from vmpo.studies.arms import PLAN, arm_folder, stored_arms
from vmpo.studies.curves import evaluation_curve, metric_curve
from vmpo.studies.learning_curves import draw_curves

_NOT_OF_THE_SETTING: Any = {
    "run": {"seed", "dir", "mirror", "checkpoint_seconds", "keep_checkpoints", "snapshot_steps"},
    "eval": True,
    "cluster": {"address", "samplers", "sampler_cores", "min_samplers"},
    "learner": {"threads"},
    "env": {"group_size"},
}


def plot(folders: Sequence[Path], path: Path, metric: str = "") -> None:
    """With no `metric`, comparisons show their evaluations, and runs their training return with evaluations as dots."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out must end in .png, .svg or .pdf, unlike {path}")
    groups = labelled_runs(folders)
    lines = {run: read_rounds(run) for own in groups.values() for run in own}
    evaluations = {name: [evaluation_curve(run, lines[run]) for run in own] for name, own in groups.items()}
    lengths = [len(curve.values) for own in evaluations.values() for curve in own]
    known = {key for own in lines.values() for line in own for key in line} | (
        {"eval/return"} if any(lengths) else set()
    )
    if metric and metric not in known:
        raise InputError(f"--metric {metric}: none of these runs has logged it. {_suggestion(metric, sorted(known))}")
    are_scored = all(map(_is_comparison, folders)) and max(lengths) > 1
    if (drawn := metric or ("eval/return" if are_scored else "episode/return")) == "eval/return":
        draw_curves(evaluations, drawn, path)
    else:
        curves = {name: [metric_curve(lines[run], drawn) for run in own] for name, own in groups.items()}
        draw_curves(curves, drawn, path, None if metric else evaluations)


def _suggestion(metric: str, known: list[str]) -> str:
    close = dict.fromkeys([*(name for name in known if metric in name), *difflib.get_close_matches(metric, known)])
    if close:
        return f"The nearest names are: {', '.join(list(close)[:8])}"
    return f"They have: {', '.join(known)}" if known else "They have not finished a round yet"


def labelled_runs(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """A comparison's runs go by their arms, and other runs by their settings."""
    for each in folders:
        if not (_is_comparison(each) or (each / METRICS).is_file()):
            raise InputError(f"there is no run or comparison at {each}: it has neither {METRICS} nor {PLAN}")
    comparisons = list(dict.fromkeys(each.resolve() for each in folders if _is_comparison(each)))
    groups: dict[str, list[Path]] = {}
    for comparison, title in zip(comparisons, _short_names(comparisons), strict=True):
        arms = {
            f"{title}: " * (len(comparisons) > 1) + name: own
            for number, name in enumerate(stored_arms(comparison))
            if (own := sorted(log.parent for log in (comparison / arm_folder(number, name)).glob(f"seed-*/{METRICS}")))
        }
        if not arms:
            raise InputError(f"no run of the comparison in {comparison} has trained yet")
        groups |= arms
    return groups | by_setting([each for each in folders if not _is_comparison(each)])


def by_setting(runs: Sequence[Path]) -> dict[str, list[Path]]:
    """Group the runs that differ only in their seeds, and name each group after its folders."""
    alike: dict[str, dict[Path, Config]] = {}
    groups: dict[object, list[Path]] = {}
    for run in (runs := list(dict.fromkeys(each.resolve() for each in runs))):
        try:
            config = read_config(run)
            setting = hidden(config.model_dump(exclude=_NOT_OF_THE_SETTING)), sorted(env_digests(run))
            alike.setdefault(json.dumps(setting, sort_keys=True, default=str), {})[run] = config
        except InputError:  # the metrics are enough to draw it alone
            groups[run] = [run]
    for text, configs in alike.items():
        varied = _varied(list(configs.values()))
        for run, config in configs.items():
            groups.setdefault((text, *(value_of(config, key) for key in varied)), []).append(run)
    ordered = sorted(groups.values(), key=lambda own: runs.index(own[0]))
    names = _short_names([own[0] for own in ordered])
    return {name + f" and {len(own) - 1} more" * (len(own) > 1): own for name, own in zip(names, ordered, strict=True)}


def _varied(configs: list[Config]) -> list[str]:
    """A config does not say whether the machine or the user chose these. One seed with two values shows a user."""
    twins = [(one, other) for one, other in combinations(configs, 2) if one.run.seed == other.run.seed]
    return [key for key in SIZE_KEYS if any(value_of(a, key) != value_of(b, key) for a, b in twins)]


def _short_names(folders: list[Path]) -> list[str]:
    """The folders' own names, or as much of their paths as tells them apart."""
    if len({each.name for each in folders}) == len(folders):
        return [each.name for each in folders]
    above = os.path.commonpath([each.parent for each in folders])
    return [str(each.relative_to(above)) for each in folders]


def _is_comparison(folder: Path) -> bool:
    return (folder / PLAN).is_file()
