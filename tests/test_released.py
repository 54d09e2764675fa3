"""What has been released keeps working. The commit 98f07c1 wrote fixtures/released.json about itself."""

import csv
import inspect
import json
import shutil
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest

import vmpo
from support import TESTS, assert_one_curve, last_line, lines_of
from tests.fixtures.write import COMPARE, played
from vmpo import cli, config, errors
from vmpo.config.loading import KEYS, PRESETS
from vmpo.training.launch import resume

RELEASED = json.loads((TESTS / "fixtures" / "released.json").read_text())


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_function_takes_the_arguments_that_it_took(name):
    parameters, old = list(inspect.signature(getattr(vmpo, name)).parameters.values()), RELEASED["functions"][name]
    now = [
        f"{each.name} {each.kind.name}" + f" {each.default!r}" * (each.default is not each.empty) for each in parameters
    ]
    assert name in vmpo.__all__
    assert now[: len(old)] == old
    assert all(each.default is not each.empty for each in parameters[len(old) :])


def test_the_classes_are_where_they_were():
    assert vmpo.Config is config.Config
    assert set(RELEASED["config"]) <= set(config.__all__)
    assert {name: getattr(errors, name).__base__.__name__ for name in RELEASED["errors"]} == RELEASED["errors"]


def test_the_keys_and_presets_remain():
    assert set(RELEASED["keys"]) <= KEYS.keys()
    assert set(RELEASED["presets"]) <= PRESETS.keys()


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_has_the_flags_that_it_had(command, capsys):
    (script,) = entry_points(group="console_scripts", name="vmpo")
    with pytest.raises(SystemExit):
        script.load()([command, "--help"])
    assert script.load() is cli.main
    assert set(RELEASED["flags"][command]) <= set(capsys.readouterr().out.replace(",", " ").split())


@pytest.mark.parametrize("name", ["gaussian-lstm", "categorical-pixels", "hopper", "paper", "resting"])
def test_a_run_of_format_1_still_acts_and_resumes(name, tmp_path):
    run = shutil.copytree(TESTS / "fixtures" / "format-1" / name, tmp_path / "run")
    expected, policy, state = json.loads((run / "expected.json").read_text()), vmpo.load_policy(run), None
    for step in expected:
        observation = np.array(step["observation"])
        assert policy.value(observation, state) == pytest.approx(step["value"], abs=1e-4)
        action, state = policy.act(observation, state)
        np.testing.assert_allclose(action, step["action"], atol=1e-5)
    before = lines_of(run)
    assert_one_curve(resume(run, {"run.total_steps": 600}, trust=True))
    assert lines_of(run)[: len(before)] == before
    assert last_line(run)["env_steps"] >= 600


@pytest.mark.parametrize(("name", "as_url"), [("oddments", False), ("lanes", True)])
def test_a_run_or_a_mirror_of_881c5fb_still_acts_and_resumes(name, as_url, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TESTS / "fixtures" / "881c5fb", tmp_path / "copy"))
    run = f"file://{Path.cwd()}/{name}-mirror" if as_url else name
    np.testing.assert_allclose(played(vmpo.load_policy(run)), json.loads(Path(f"{name}.json").read_text()), atol=1e-4)
    assert vmpo.evaluate(run, 1, checkpoint="best", trust=not as_url)["env_steps"] > 0
    before = vmpo.read_metrics(run)
    assert_one_curve(resume(run, {"run.total_steps": 600}, trust=not as_url))
    assert (after := vmpo.read_metrics(run))[: len(before)] == before
    assert after[-1]["env_steps"] >= 600


@pytest.mark.parametrize("release", ["98f07c1", "881c5fb"])
def test_a_released_comparison_keeps_its_finished_run_and_goes_on(release, tmp_path):
    out = shutil.copytree(TESTS / "fixtures" / release / "comparison", tmp_path / "out")
    finished, stopped = sorted(out.glob("*/seed-0"))
    before = lines_of(finished), lines_of(stopped)
    assert cli.main([*COMPARE, "--seeds", "2", "--out", str(out)]) == 0
    assert (lines_of(finished), lines_of(stopped)[: len(before[1])]) == before
    assert before[1][-1]["env_steps"] < 300 <= last_line(stopped)["env_steps"]
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["finished"] * 4
    assert all(int(row["episodes"]) >= 300 for row in rows)
