"""Whole runs, inline."""

import json
import re
from importlib.metadata import version

import pytest
import torch

import vmpo
from support import TESTS, assert_one_curve, last_line, lines_of, newest, same_tensors, small_flags, train_small
from vmpo.errors import EnvError, RunError
from vmpo.storage.checkpoints import Checkpoint


def test_a_run_folder_holds_what_the_manual_says(tmp_path):
    run = train_small(tmp_path, "Pendulum-v1", {"eval.every_steps": 100, "eval.episodes": 1}, max_episode_steps=9)
    assert_one_curve(run)
    assert vmpo.load_config(run / "config.toml") == newest(run).config
    assert json.loads((run / "run.json").read_text())["starts"][0]["versions"]["torch"] == version("torch")
    for path in (run / "checkpoints").iterdir():
        assert torch.load(path, weights_only=True)["format"] == 2
    manual = (TESTS.parent / "docs" / "metrics.md").read_text()
    documented = set(re.findall(r"`([a-z_]+(?:/\w+)?)`", "".join(re.findall(r"(?m)^\|.*?\|", manual))))
    logged = {key.replace("_lag_0", "_lag_N") for line in lines_of(run) for key in line}
    categorical = {"kl/categorical", "kl/categorical_at_end", "kl/categorical_limit", "multiplier/alpha_categorical"}
    users_own = {"loss/NAME", "reward/NAME", "info/KEY", "info_share/KEY"}
    assert logged == documented - categorical - users_own - {"loss/bounds", "loss/entropy"}


def test_a_seed_fixes_the_weights_in_sync(tmp_path):
    runs = [
        train_small(tmp_path / name, settings={"run.seed": seed, "cluster.samplers": 3})
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    first, again, other = (newest(run).learner for run in runs)
    assert same_tensors(first, again)
    assert not same_tensors(first, other)
    assert {line["sync/lag_max"] for line in lines_of(runs[0])} == {0}


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(("envs", "samplers"), [(1, 1), (3, 2), (7, 3), (50, 2)])
def test_any_number_of_envs_fills_whole_rounds(envs, samplers, mode, tmp_path):
    settings = {"env.num_envs": envs, "cluster.samplers": samplers, "sync.mode": mode, "sync.max_lag": 2}
    lines = lines_of(train_small(tmp_path, "toy_envs:Constant", settings))
    assert [line["env_steps"] for line in lines] == [64, 128, 192, 256, 320]
    assert max(line["sync/lag_max"] for line in lines) in ((0,) if mode == "sync" else (1, 2))


def test_statistics_count_each_real_step_once(tmp_path):
    saved = newest(train_small(tmp_path, "toy_envs:Constant", {"batch.epochs": 3, "eval.every_steps": 50}, length=3))
    assert saved.learner["agent.vector.statistics.count"] == saved.counters.env_steps == 48 * saved.counters.round


def test_training_returns_average_all_the_episodes_of_a_round(tmp_path):
    line = lines_of(train_small(tmp_path, "toy_envs:Counter", {"batch.unroll_length": 100}, length=1))[0]
    assert (line["episode/count"], line["episode/return"]) == (400, 1 + 100 * 24.5)


def test_a_budget_in_seconds_ends_the_run_and_drives_the_schedules(tmp_path):
    lines = lines_of(train_small(tmp_path, settings={"run.total_steps": 1e12, "run.max_seconds": 0.5}))
    assert [line["seconds"] >= 0.5 for line in lines] == [False] * (len(lines) - 1) + [True]
    assert newest(tmp_path).counters.progress == 1


def test_a_few_faults_are_counted_and_training_goes_on(tmp_path):
    run = train_small(tmp_path, "toy_envs:Counter", length=2, fault="observation", at=2, every=4)
    assert last_line(run)["env/faults"] >= 16
    assert all(tensor.isfinite().all() for tensor in newest(run).learner.values())


@pytest.mark.parametrize(("fault", "at"), [("reward", 1), ("observation", 0), ("observation", 20)])
def test_the_run_stops_when_most_episodes_fault(fault, at, tmp_path):
    with pytest.raises(RunError, match="most episodes fault"):
        train_small(tmp_path, "toy_envs:Counter", fault=fault, at=at)


def test_an_exception_in_the_env_saves_and_shows_only_the_users_frames(tmp_path):
    with pytest.raises(EnvError, match="ZeroDivisionError: the gearbox jammed") as raised:
        train_small(tmp_path, "toy_envs:Counter", fault="raise", at=20, max_episode_steps=1000)
    assert re.findall(r'File ".*/(.*?)"', str(raised.value)) == ["toy_envs.py"]
    assert newest(tmp_path).counters.round == 2


def test_wrappers_apply_in_order_with_their_arguments(tmp_path):
    wrappers = [{"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}]
    run = train_small(tmp_path, settings={"env.wrappers": [*wrappers, "gymnasium.wrappers.FlattenObservation"]})
    assert newest(run).spaces.leaves[0].shape == (12,)


def test_the_best_checkpoint_is_the_best_evaluated_and_only_the_newest_few_are_kept(tmp_path):
    settings = {"eval.every_steps": 64, "run.total_steps": 640, "run.checkpoint_seconds": 0, "learner.lr": 0.01}
    run = train_small(tmp_path, "Pendulum-v1", settings | {"eval.episodes": 1}, max_episode_steps=20)
    scores = {line["eval/env_steps"]: line["eval/return"] for line in lines_of(run) if "eval/return" in line}
    best = Checkpoint.read(run / "checkpoints" / "best.pt")
    assert len(scores) > 4
    assert last_line(run)["eval/env_steps"] == last_line(run)["env_steps"]
    assert best.merit[0]
    assert best.merit[1] >= max(scores.values())
    assert len(list(run.glob("checkpoints/round-*"))) == 3


def test_inline_never_imports_ray(start):
    code = "import sys, vmpo.cli; sys.exit(vmpo.cli.main() or 'ray' in sys.modules)"
    process = start("train", *small_flags(), "--cluster.backend", "inline", program=["-c", code])
    assert process.wait() == 0, process.stderr
