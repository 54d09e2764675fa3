import json
import re
import shutil

import pytest

import vmpo
from support import TESTS, last_line, latest, small_config, train_small
from vmpo.cli import main
from vmpo.errors import EnvError


@pytest.fixture
def listed(tmp_path, monkeypatch, capsys):
    """The rows that `vmpo list` prints, by run."""
    monkeypatch.chdir(tmp_path)

    def listed():
        capsys.readouterr()
        assert main(["list"]) == 0
        header, *rows = (re.split(r"  +", line) for line in capsys.readouterr().out.splitlines())
        return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}

    return listed


def test_each_run_has_its_env_steps_score_and_ending(listed):
    scored = train_small("runs/deep/scored", settings={"eval.every_steps": 100, "eval.episodes": 1})
    unscored = train_small("runs/unscored", "toy_envs:Constant", length=3)
    with pytest.raises(EnvError):
        train_small("runs/failed", "toy_envs:Counter", fault="raise")
    assert listed() == {
        "runs/deep/scored": {
            "Env": "CartPole-v1",
            "Steps": str(last_line(scored)["env_steps"]),
            "Score": f"{last_line(scored)['eval/return']:g}",
            "Ended": "finished",
        },
        "runs/failed": {
            "Env": "toy_envs:Counter",
            "Steps": "0",
            "Score": "-",
            "Ended": "failed: ZeroDivisionError: the gearbox jammed",
        },
        "runs/unscored": {
            "Env": "toy_envs:Constant",
            "Steps": str(latest(unscored)["env_steps"]),
            "Score": "3 (training)",
            "Ended": "finished",
        },
    }


def test_a_live_run_is_told_from_a_killed_one_and_from_a_stopped_one(listed):
    seen = {}

    def copy_and_stop(_):
        shutil.copytree("runs/live", "runs/killed")
        seen.update(listed())
        return True

    vmpo.train(small_config(settings={"run.dir": "runs/live"}), quiet=True, on_round=copy_and_stop)
    assert {run: row["Ended"] for run, row in seen.items()} == {"runs/killed": "killed", "runs/live": "running"}
    assert listed()["runs/live"]["Ended"] == "stopped: on_round"


def test_old_and_damaged_runs_are_listed_and_their_text_stays_text(listed, tmp_path):
    for name in ("old", "damaged", "odd"):
        shutil.copytree(TESTS / "fixtures" / "format-1" / "hopper", tmp_path / "runs" / name)
    (tmp_path / "runs/damaged/config.toml").write_text("[env")
    ended = {"how": "failed", "cause": "\x1b[2J[red]"}
    (tmp_path / "runs/odd/run.json").write_text(json.dumps({"format": 2, "starts": [{"ended": ended}]}))
    rows = listed()
    assert (rows["runs/old"]["Env"], rows["runs/old"]["Ended"]) == ("Hopper-v5", "not recorded")
    assert "not valid TOML" in rows["runs/damaged"]["Ended"]
    assert rows["runs/odd"]["Ended"] == r"failed: \x1b[2J[red]"


def test_a_missing_folder_is_refused_and_an_empty_one_is_said_to_be(tmp_path, capsys):
    assert main(["list", str(tmp_path / "missing")]) == 2
    assert main(["list", str(tmp_path)]) == 0
    assert "there are no runs under" in capsys.readouterr().out
