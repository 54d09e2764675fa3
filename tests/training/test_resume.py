"""Resuming, damaged files, full disks and mirrors, inline."""

import shutil

import numpy as np
import pytest

import vmpo
from support import assert_one_curve, last_line, lines_of, newest, train_small
from vmpo.errors import InputError
from vmpo.training.launch import resume


def test_a_resumed_run_is_one_curve_and_its_schedules_never_rewind(tmp_path):
    before = lines_of(train_small(tmp_path))
    resume(tmp_path, {"run.total_steps": 900, "cluster.samplers": 3, "sync.mode": "async"})
    lines = lines_of(tmp_path)
    assert_one_curve(tmp_path)
    assert lines[: len(before)] == before and lines[-1]["env_steps"] >= 900 and lines[-1]["samplers/alive"] == 3
    assert all(np.diff([line["learner/lr"] for line in lines[1:]]) <= 0)
    assert newest(tmp_path).learner["agent.vector.statistics.count"] == lines[-1]["env_steps"]
    assert vmpo.load_config(tmp_path / "config.toml").run.total_steps == 900


def test_a_spent_budget_trains_no_more(tmp_path, capsys):
    before = lines_of(train_small(tmp_path))
    assert lines_of(resume(tmp_path)) == before and "has spent its budget" in capsys.readouterr().out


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
