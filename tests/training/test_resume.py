"""Resuming, damaged files, full disks and mirrors, inline."""

import json
import shutil

import numpy as np
import pytest

import vmpo
from support import EVERY_ROUND, assert_one_curve, last_line, lines_of, newest, train_small
from vmpo.errors import InputError, RunError
from vmpo.roles.learner import Learner
from vmpo.training.launch import resume


def test_a_resumed_run_is_one_curve_and_its_schedules_never_rewind(tmp_path):
    before = lines_of(train_small(tmp_path))
    resume(tmp_path, {"run.total_steps": 900, "cluster.samplers": 3, "sync.mode": "async"})
    lines = lines_of(tmp_path)
    assert_one_curve(tmp_path)
    assert lines[: len(before)] == before
    assert lines[-1]["env_steps"] >= 900
    assert lines[-1]["samplers/alive"] == 3
    assert all(np.diff([line["learner/lr"] for line in lines[1:]]) <= 0)
    assert newest(tmp_path).learner["agent.vector.statistics.count"] == lines[-1]["env_steps"]
    assert vmpo.load_config(tmp_path / "config.toml").run.total_steps == 900


def test_a_spent_budget_trains_no_more(tmp_path, capsys):
    before = lines_of(train_small(tmp_path))
    assert lines_of(resume(tmp_path)) == before
    assert "has spent its budget" in capsys.readouterr().out


def test_a_run_killed_before_its_first_checkpoint_starts_again(tmp_path):
    shutil.rmtree(train_small(tmp_path) / "checkpoints")
    (tmp_path / "metrics.jsonl").write_text("")
    assert_one_curve(resume(tmp_path))
    assert newest(tmp_path).counters.env_steps >= 300


def test_a_run_whose_checkpoints_were_removed_keeps_its_curve(tmp_path):
    before = lines_of(train_small(tmp_path))
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(InputError, match="holds no checkpoints"):
        resume(tmp_path)
    assert lines_of(tmp_path) == before


def test_a_clusters_minimum_does_not_follow_a_run_to_one_machine(tmp_path):
    train_small(tmp_path, settings={"cluster.samplers": 3, "cluster.min_samplers": 3})
    assert last_line(resume(tmp_path, {"cluster.samplers": 0, "run.total_steps": 600}))["samplers/alive"] == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("policy.hidden", [8]),
        ("policy.std", "exp"),
        ("multipliers.form", "raw"),
        ("env.id", "Acrobot-v1"),
        ("env.wrappers", ["gymnasium.wrappers.TimeAwareObservation"]),
        ("run.dir", "elsewhere"),
    ],
)
def test_a_change_that_the_checkpoint_cannot_take_is_refused_by_name(key, value, tmp_path):
    train_small(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=key):
        resume(tmp_path, {key: value, "run.total_steps": 900})
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_resume_parses_only_the_end_of_the_curve(tmp_path, monkeypatch):
    train_small(tmp_path, settings=EVERY_ROUND | {"run.total_steps": 3000, "eval.every_steps": 3000})
    parsed, loads = [], json.loads
    with monkeypatch.context() as patch:
        patch.setattr(json, "loads", lambda text, **more: parsed.append(text) or loads(text, **more))
        resume(tmp_path, {"run.total_steps": 3200})
    assert len(parsed) < 15 < last_line(tmp_path)["round"]
    assert_one_curve(tmp_path)


def test_changes_that_a_spent_budget_makes_idle_are_refused_with_what_to_pass(tmp_path):
    steps = last_line(train_small(tmp_path))["env_steps"]
    with pytest.raises(InputError, match=rf"learner\.lr would do nothing.*--run\.total_steps above {steps}"):
        resume(tmp_path, {"learner.lr": 0.1})
    assert resume(tmp_path, {"run.total_steps": 300, "cluster.samplers": 2}) == tmp_path


def test_a_new_first_multiplier_is_said_to_do_nothing(tmp_path, caplog):
    resume(train_small(tmp_path), {"multipliers.init_eta": 5, "run.total_steps": 400})
    assert "multipliers.init_eta does nothing" in caplog.text


def test_an_extended_run_says_its_rate_and_a_key_starts_the_schedules_again(tmp_path, caplog):
    resume(train_small(tmp_path, "toy_envs:Marksman", {"learner.final_lr_fraction": 0}), {"run.total_steps": 400})
    assert "learning rate is 0," in caplog.text
    assert last_line(tmp_path)["learner/lr"] == 0
    rounds, steps = len(lines_of(tmp_path)), last_line(tmp_path)["env_steps"]
    resume(tmp_path, {"run.total_steps": steps + 4 * 32, "run.restart_schedules": True})
    assert [line["learner/lr"] for line in lines_of(tmp_path)[rounds:]] == pytest.approx([2e-3, 1.5e-3, 1e-3, 5e-4])


def before_round(monkeypatch, number, action):
    train = Learner.train
    monkeypatch.setattr(
        Learner, "train", lambda self, at: (self.version == number - 1 and action(), train(self, at))[1]
    )


def test_a_run_that_is_interrupted_after_such_a_restart_does_not_restart_again(tmp_path, monkeypatch):
    def fail():
        raise RunError("a fault")

    train_small(tmp_path, "toy_envs:Marksman", EVERY_ROUND)
    with monkeypatch.context() as patch, pytest.raises(RunError):
        before_round(patch, 15, fail)
        resume(tmp_path, {"run.total_steps": 640, "run.restart_schedules": True})
    rates = [line["learner/lr"] for line in lines_of(resume(tmp_path))[10:]]
    assert rates == pytest.approx(2e-3 * (1 - 0.09 * np.arange(10)))


@pytest.mark.parametrize("replaced", [False, True])
def test_a_folder_that_vanishes_ends_the_run_with_its_weights_saved_elsewhere(replaced, tmp_path, monkeypatch):
    run = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(RunError, match="was moved or deleted") as raised:
        before_round(patch, 3, lambda: (run.rename(tmp_path / "moved"), replaced and run.mkdir()))
        train_small(run)
    rescued = str(raised.value).rpartition("vmpo resume ")[2]
    assert newest(rescued).counters.round == 3
    assert not list(run.glob("*"))
    assert lines_of(resume(rescued))[0]["round"] == 4
