import pytest

import vmpo
from support import latest, lines_of, train_small
from vmpo.cli import main

SCORED = {"eval.every_steps": 100, "eval.episodes": 2}


def info_of(line):
    return {key: value for key, value in line.items() if "info/" in key}


def test_success_is_logged_unasked_and_nothing_else(tmp_path, caplog):
    run = train_small(tmp_path, "toy_envs:Informer", SCORED)
    assert info_of(latest(run)) == {"info/is_success": 1, "eval/info/is_success": 1}
    assert not caplog.messages


def test_named_keys_are_read_at_the_last_step_and_those_without_a_number_are_told(tmp_path, caplog, capsys):
    keys = ["worth", "stats.steps", "several", "unknown", "wroth"]
    run = train_small(tmp_path, "toy_envs:Informer", {"env.log": keys})
    logged = [info_of(line) for line in lines_of(run) if line["episode/count"]]
    assert logged == [{"info/worth": 0.25, "info/stats.steps": 4}] * 3
    assert [message.split("'")[1] for message in caplog.messages] == keys[2:]
    assert vmpo.evaluate(run, 3)["info"] == {"worth": 0.25, "stats.steps": 4}
    assert main(["eval", str(run), "--max-steps", "2"]) == 0
    assert "worth 99, stats.steps 2" in capsys.readouterr().out


def test_each_task_has_its_own_mean(tmp_path):
    tasks = [{"name": name, "kwargs": {"worth": worth}} for name, worth in (("a", 1), ("b", 3))]
    line = latest(train_small(tmp_path, "toy_envs:Informer", SCORED | {"env.tasks": tasks, "env.log": "worth"}))
    expected = {"info/worth": 2, "info/worth/a": 1, "info/worth/b": 3}
    assert info_of(line) == expected | {f"eval/{key}": value for key, value in expected.items()}
    assert vmpo.evaluate(tmp_path, overrides={"env.kwargs.worth": 7})["info"] == {"worth": 7}


def test_a_batched_task_gives_its_info_in_lanes(tmp_path, caplog):
    run = train_small(tmp_path, "Hopper-v5", {"env.log": ["x_position"]}, max_episode_steps=3)
    assert latest(run)["info/x_position"] == pytest.approx(0, abs=0.05)
    assert "runs on MuJoCo" not in caplog.text
