"""The benchmarks take too long to run here. These keep them importable, and their results traceable."""

import importlib
import inspect
import json
import math
import re
from functools import partial

import pytest

import vmpo
from benchmarks import results
from benchmarks.comparisons.run import COMPARISONS
from benchmarks.learner import gpu_check
from benchmarks.learner.products import bare_products
from benchmarks.learner.update import ANT, made_up_round, train_round
from benchmarks.returns.suites import SUITES
from benchmarks.scale.simulation import Simulation, Times
from support import NARROW, TESTS
from vmpo.cli import _parse
from vmpo.learning.shuffling import shuffled
from vmpo.roles.learner import Learner
from vmpo.studies.arms import make_arms

ROOT = TESTS.parent
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
SCRIPTS = [path.relative_to(ROOT) for path in sorted(ROOT.glob("benchmarks/**/*.py")) if path.parent.name != "peers"]
RESULTS = sorted(ROOT.glob("benchmarks/**/*.json"))
each_result = pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.name)


def module_of(script):
    return str(script).removesuffix(".py").replace("/", ".")


@pytest.mark.parametrize("script", SCRIPTS, ids=module_of)
def test_a_script_imports_and_the_manual_names_it(script):
    module = importlib.import_module(module_of(script))
    assert (f"-m {module.__name__}" in MANUAL) == ('__name__ == "__main__"' in inspect.getsource(module))


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_is_measured_with_the_manuals_command(suite):
    assert f"vmpo train {SUITES[suite]}\n" in MANUAL.replace("\\\n    ", "")


@each_result
def test_a_result_names_the_script_beside_it_a_commit_and_its_machine(path):
    result = json.loads(path.read_text())
    assert ROOT / result["script"] in path.parent.glob("*.py")
    assert re.fullmatch("[0-9a-f]{40}", result.get("commit") or result.get("recorded in commit", ""))
    assert path.stem.partition(".")[2] == results.machine(result["hardware"])


@each_result
def test_a_page_uses_each_result(path):
    """One section of the manual has its script's command, and each word of its name."""
    words = [f"-m {module_of(json.loads(path.read_text())['script'])}", *path.name.partition(".")[0].split("_")]
    assert any(all(word in section for word in words) for section in re.split(r"(?m)^#+ ", MANUAL))


@pytest.mark.parametrize("name", COMPARISONS)
def test_a_comparison_varies_the_arms_that_its_table_has(name):
    arguments = _parse(["compare", *COMPARISONS[name].split(), "--out", "unused"])
    base = vmpo.load_config(arguments.config, arguments.overrides)
    arms = make_arms(base, arguments.vary or ["sync.mode=sync,async"], arguments.seeds)
    tables = [json.loads(path.read_text())["rows"] for path in RESULTS if path.name.startswith(f"{name}.")]
    assert tables
    for rows in tables:
        runs = {(row["arm"], row["seed"]) for row in rows}
        assert runs == {(arm, base.run.seed + offset) for arm in arms for offset in range(arguments.seeds)}


@pytest.mark.parametrize("faulty", [False, True])
def test_the_gpu_check_tells_a_wrong_update_from_a_right_one(faulty, monkeypatch):
    config = vmpo.load_config("ant", NARROW | {"learner.device": "cpu", "batch.batch_size": 4, "batch.t_target": 4})
    expected = gpu_check.first_round(config)[0]
    if faulty:  # as a graph would that replays its first batch
        monkeypatch.setattr("vmpo.roles.learner.shuffled", lambda *given: shuffled(*given)[:1] * 4)
    row = gpu_check.run("eager", lambda: gpu_check.check_update(config, expected))
    assert row["outcome"] == ("FAILED" if faulty else "ok")
    assert row["ms an update"] > 0


@pytest.mark.parametrize(("mode", "training", "expected"), [("sync", 3, 3 + 1 + 2), ("async", 9, 9), ("async", 0.1, 2)])
def test_the_simulated_clock_adds_up_the_stages_in_sync_and_overlaps_them_in_async(mode, training, expected):
    config = vmpo.load_config("ant", {"sync.mode": mode, "cluster.samplers": 4, "cluster.sampler_cores": 2})
    times = Times(lambda envs: 2 * envs / (40 * 800), ticket=0, further_core=0, weights=0, loading=1, training=training)
    assert Simulation(config, times, node_cores=8).run() == pytest.approx(expected, rel=0.03)


def test_the_learners_products_can_be_replayed_in_every_precision_that_it_uses():
    config = vmpo.load_config("ant-local", {"learner.device": "cpu", "batch.t_target": 1})
    work = partial(train_round, Learner(config, ANT), made_up_round(config))
    assert math.isfinite(bare_products(work, "cpu")())
