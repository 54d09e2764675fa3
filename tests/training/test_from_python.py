"""A script drives a run, and reads what came of it."""

import json
import math

import numpy as np
import pytest
import torch

import vmpo
from support import assert_one_curve, last_line, lines_of, newest, small_config, train_small
from vmpo.cli import main
from vmpo.errors import InputError
from vmpo.training.progress_bar import ProgressBar

SCORED = {"eval.every_steps": 100, "eval.episodes": 2}


def config_in(folder, settings=None):
    return small_config(settings={"run.dir": folder} | (settings or {}))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_on_round_sees_each_round_once_and_true_stops_it_there(mode, tmp_path):
    seen = []

    def watch(metrics):
        seen.append(metrics)
        return np.int64(metrics["round"]) == 3 or "a logger's receipt"

    run = vmpo.train(config_in(tmp_path, SCORED | {"sync.mode": mode, "run.total_steps": 600}), on_round=watch)
    assert newest(run).counters.round == len(lines_of(run)) == len(seen) == 3
    vmpo.resume(run, on_round=watch)
    assert_one_curve(run)
    assert [line["round"] for line in seen] == [line["round"] for line in lines_of(run)]
    assert seen[-1] == last_line(run)
    assert seen[-1]["eval/env_steps"] == seen[-1]["env_steps"] >= 600


@pytest.mark.parametrize("kind", [KeyError, SystemExit])
def test_what_on_round_raises_reaches_the_caller_after_a_save(kind, tmp_path):
    def fail(metrics):
        if metrics["round"] == 2:
            raise kind

    with pytest.raises(kind):
        vmpo.train(config_in(tmp_path), quiet=True, on_round=fail)
    assert newest(tmp_path).counters.round == 2


def test_a_run_is_done_at_its_target_until_that_is_raised(tmp_path, capsys):
    settings, seen = {"eval.every_steps": 1, "run.total_steps": 5000, "run.target_return": 5}, []
    run = vmpo.train(config_in(tmp_path, SCORED | settings), on_round=seen.append)
    assert seen[-2]["eval/return"] >= 5
    assert [line["round"] for line in seen] == [line["round"] for line in lines_of(run)]
    assert seen[-1] == last_line(run)
    assert (steps := last_line(run)["env_steps"]) < 300
    assert last_line(run)["eval/env_steps"] == steps
    assert "--checkpoint best" in capsys.readouterr().out
    assert vmpo.evaluate(run, checkpoint="best")["return_mean"] >= 5
    assert last_line(vmpo.resume(run))["env_steps"] == steps
    assert "reached its target" in capsys.readouterr().out
    assert last_line(vmpo.resume(run, {"run.target_return": 501, "run.total_steps": 600}))["env_steps"] >= 600


@pytest.mark.parametrize("settings", [{"run.target_return": math.nan}, {"run.target_return": 1, "eval.every_steps": 0}])
def test_a_target_that_cannot_be_met_is_refused(settings):
    with pytest.raises(InputError, match="target_return"):
        vmpo.load_config(None, settings)


def test_metrics_are_read_from_a_folder_or_a_mirror(tmp_path):
    run = train_small(tmp_path / "run", settings={"run.mirror": (url := f"file://{tmp_path}/mirror")})
    assert vmpo.read_metrics(str(run)) == vmpo.read_metrics(url) == lines_of(run) != []
    for wrong in (tmp_path, tmp_path / "missing", f"{url}-not"):
        with pytest.raises(InputError, match="no run at"):
            vmpo.read_metrics(wrong)


def test_evaluate_gives_what_the_command_prints(tmp_path, capsys):
    run = train_small(tmp_path)
    assert (
        main(["eval", str(run), "--json", "--stochastic", "--seed", "3", "--env.kwargs.sutton_barto_reward", "true"])
        == 0
    )
    result = vmpo.evaluate(run, seed=3, stochastic=True, overrides={"env.kwargs.sutton_barto_reward": True})
    assert json.loads(capsys.readouterr().out) == result
    assert result["return_max"] == -1
    assert result["length_mean"] != vmpo.evaluate(run, seed=3)["length_mean"]
    for message, wrong in {
        "episodes": {"episodes": 0},
        "seed": {"seed": 0.5},
        "other spaces": {"overrides": {"env.id": "Acrobot-v1"}},
        "does not take --policy.core": {"overrides": {"policy.core": "gru"}},
    }.items():
        with pytest.raises(InputError, match=message):
            vmpo.evaluate(run, **wrong)


def test_the_progress_line_shows_the_mean_of_the_last_hundred_episodes(capsys):
    progress = ProgressBar(small_config(), quiet=False)
    for number, (count, mean) in enumerate([(500, 9000), (99, 200), (1, 1200)], 1):
        line = {"round": number, "env_steps": number, "seconds": number, "speed/steps_per_second": 1}
        progress.show(line | {"sync/lag_mean": 0, "episode/count": count, "episode/return": mean}, number / 3)
    assert "return 210 " in capsys.readouterr().out.splitlines()[-1]


def first_checkpoint(run):
    return torch.load(run / "checkpoints" / "round-000000000.pt")["learner"]


def test_a_run_starts_from_anothers_agent_with_new_optimisers(tmp_path):
    source = newest(first := train_small(tmp_path / "first", settings={"run.total_steps": 1000})).learner
    settings = {"run.init_from": first, "run.total_steps": 1, "run.seed": 1, "learner.lr": 1e-9, "popart.step": 1e-9}
    start = first_checkpoint(run := train_small(tmp_path / "second", settings=settings))
    assert all(torch.equal(start[name], source[name]) for name in source if name.startswith("agent."))
    assert start["optimiser.steps"] == 0
    assert [line["round"] for line in lines_of(run)] == [1]
    before, after = (vmpo.load_policy(each).agent.value_head for each in (first, run))
    features, task = torch.zeros(1, 1, 64), torch.zeros(1, 1, dtype=torch.long)
    assert after.value(features, task).item() == pytest.approx(before.value(features, task).item(), rel=1e-4)
    first.rename(tmp_path / "gone")
    assert last_line(vmpo.resume(run, {"run.total_steps": 300}, quiet=True))["env_steps"] >= 300


def test_values_go_with_their_tasks_names(tmp_path):
    def tasks(*names):
        return {"env.tasks": [{"name": name} for name in names]}

    means = newest(first := train_small(tmp_path / "first", settings=tasks("a", "b"))).learner["agent.value_head.mean"]
    run = train_small(tmp_path / "second", settings=tasks("new", "b", "a") | {"run.init_from": first})
    assert first_checkpoint(run)["agent.value_head.mean"].tolist() == [0, means[1], means[0]]


def test_a_source_that_does_not_fit_is_refused(tmp_path):
    source = {"run.init_from": train_small(tmp_path / "first")}
    for message, settings in {
        "no such folder": {"run.init_from": tmp_path / "missing"},
        "other observation or action spaces": source | {"env.id": "Acrobot-v1"},
        "policy.activation = 'elu'": source | {"policy.activation": "relu"},
    }.items():
        with pytest.raises(InputError, match=f"run.init_from.*{message}"):
            train_small(tmp_path / "second", settings=settings)
    assert not (tmp_path / "second").exists()
