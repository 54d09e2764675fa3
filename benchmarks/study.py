"""The runner of long studies. A study tries each of its arms on each seed, and saves a row after every trial.

A saved row counts only for the code and the settings that it was measured with. So an interrupted study goes on where
it was, on any machine, and one that is run again after a change measures again.
"""

import argparse
import fcntl
import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

import vmpo
from benchmarks import results
from benchmarks.results import Row
from vmpo.config.flags import split_flags
from vmpo.studies.statistics import Seeds, margin

Settings = dict[str, Any]
Figures = dict[str, float]
Trial = Callable[[Settings, int], Figures]  # from an arm's settings and a seed
# What a trial may run, besides the study's own script.
_CODE = ("vmpo/**/*.py", "vmpo/**/*.toml", "vmpo/**/*.xml", "tests/helpers/*_envs.py")
_CODE += ("benchmarks/*.py", "benchmarks/peers/*.py", "benchmarks/peers/*.txt")
sys.path.append(str(results.ROOT / "tests" / "helpers"))  # the tiny tasks live with the tests


class Study(NamedTuple):
    name: str  # of its result file
    arms: Mapping[str, Settings]
    seeds: Sequence[int]
    trial: Trial


def main(description: str, studies: Study | Mapping[str, Study]) -> None:
    """The command line of a script that has one study, or several by name."""
    parser = argparse.ArgumentParser(description=description, epilog="--section.key VALUE changes every arm.")
    if not isinstance(studies, Study):
        parser.add_argument("study", choices=studies)
    parser.add_argument("--arms", nargs="+", help="only these")
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of the study's own")
    changes, rest = split_flags(sys.argv[1:])
    options = parser.parse_args(rest)
    study = studies if isinstance(studies, Study) else studies[options.study]
    if unknown := [arm for arm in options.arms or () if arm not in study.arms]:
        parser.error(f"there is no arm {unknown[0]!r}. The arms are {', '.join(map(repr, study.arms))}")
    arms = {arm: study.arms[arm] | changes for arm in options.arms or study.arms}
    run(study._replace(arms=arms, seeds=options.seeds or study.seeds))


def run(study: Study) -> None:
    """Make the trials that have no row yet, seed by seed, and then print each arm's figures."""
    code = code_digest()
    for path, result in results.from_all_machines(study.name).items():
        if result.get("code") != code:
            print(f"note: {path.name} was measured on other code, so its rows do not count", file=sys.stderr)
    found: dict[str, list[Figures]] = {arm: [] for arm in study.arms}
    for seed, (arm, settings) in product(study.seeds, study.arms.items()):
        key = {"arm": arm, "seed": seed, "settings": json.loads(json.dumps(settings))}  # as the file will have it
        if not (row := _saved_row(study.name, code, key)):
            row = key | {"figures": {name: _rounded(value) for name, value in study.trial(settings, seed).items()}}
            _add_row(study.name, code, row)
        found[arm].append(row["figures"])
    results.show([{"arm": arm} | _summary(by_seed) for arm, by_seed in found.items()])


def code_digest(*more: str) -> str:
    """It changes with the code and the packages' versions, committed or not, and never with results or docs."""
    paths = sorted({results.script(), *(path for pattern in _CODE for path in results.ROOT.glob(pattern))})
    files = {path.relative_to(results.ROOT).as_posix(): path.read_text("utf-8") for path in paths}
    return hashlib.sha256(json.dumps([files, results.versions(), more]).encode()).hexdigest()[:16]


def training(measure: Callable[[Path], Figures], preset: str | None = None) -> Trial:
    """A trial that trains, and measures the finished run. Unless the arm says otherwise, it is inline."""

    def trial(settings: Settings, seed: int) -> Figures:
        with TemporaryDirectory() as folder:
            own = {"cluster.backend": "inline", "eval.every_steps": 0} | settings
            vmpo.train(vmpo.load_config(preset, own | {"run.seed": seed, "run.dir": folder}), quiet=True)
            return {"env steps": vmpo.read_metrics(folder)[-1]["env_steps"]} | measure(Path(folder))

    return trial


def late_means(run: Path, names: Iterable[str], share: float = 0.5) -> Figures:
    """Each metric's mean over the last `share` of a run's rounds, if it was logged there."""
    lines = vmpo.read_metrics(run)
    late = {name: [line[name] for line in lines[int(len(lines) * (1 - share)) :] if name in line] for name in names}
    return {name: float(np.mean(values)) for name, values in late.items() if values}


def chance_of_second_action(run: Path, observation: float) -> float:
    """The share of 10,000 samples in which the last policy takes the second of its two actions."""
    policy, noise = vmpo.load_policy(run), torch.Generator().manual_seed(0)
    return float(np.mean([policy.act_with(noise, np.array([observation]), None, None)[0] for _ in range(10_000)]))


def _saved_row(name: str, code: str, key: Row) -> Row | None:
    current = (result for result in results.from_all_machines(name).values() if result.get("code") == code)
    return next((row for result in current for row in result["rows"] if key.items() <= row.items()), None)


def _add_row(name: str, code: str, row: Row) -> None:
    """To this kind of machine's file. Rows of other code leave it, since the file names one commit."""
    print(f"{row['arm']}, seed {row['seed']}: {row['figures']}", file=sys.stderr)
    with results.script().open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other processes may be running other seeds of this study
        saved = results.from_all_machines(name).get(results.path_of(name), {})
        kept = saved["rows"] if saved.get("code") == code else []
        results.write(name, [*kept, row], code=code)


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.4g}")


def _summary(by_seed: list[Figures]) -> dict[str, str]:
    """Each figure's mean with its 95% interval, and its value on each seed."""
    cells = {}
    for name in dict.fromkeys(name for figures in by_seed for name in figures):
        values = [figures[name] for figures in by_seed if name in figures]
        listed = ", ".join(map(str, values))
        cells[name] = f"{np.mean(values):.4g} ± {margin(Seeds(values)):.3g} ({listed})" if len(values) > 1 else listed
    return cells
