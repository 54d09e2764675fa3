"""What is logged of episodes is not biased by which of them end first."""

import numpy as np
import pytest

import vmpo
from support import lines_of, train_small
from vmpo.storage.checkpoints import Checkpoint

MANY = {"env.num_envs": 256, "batch.batch_size": 128, "run.total_steps": 55_000, "run.checkpoint_seconds": 0}


def mean_of_first(lines, key, episodes=200):
    lines = [line for line in lines if key in line]
    lines = lines[: np.searchsorted(np.cumsum([line["episode/count"] for line in lines]), episodes) + 1]
    return np.average([line[key] for line in lines], weights=[line["episode/count"] for line in lines])


@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 120}], ids=["no limit", "staggered"])
def test_the_first_returns_after_a_start_and_a_resume_are_the_true_ones(limit, tmp_path):
    first = lines_of(train_small(tmp_path, "misleading_envs:Wait", MANY | {"env.log": "waited"}, mean=20, **limit))
    again = lines_of(vmpo.resume(tmp_path, {"run.total_steps": 110_000}, quiet=True))[len(first) :]
    for lines in (first, again):
        assert mean_of_first(lines, "episode/return") == pytest.approx(-20, abs=3.5)
        assert mean_of_first(lines, "info/waited") == pytest.approx(20, abs=3.5)
        assert lines[0]["episode/ended"] > 50
        assert not lines[0]["episode/count"]
    assert Checkpoint.read(tmp_path / "checkpoints" / "best.pt").merit[1] < -14


def test_a_task_of_endless_episodes_holds_back_no_other_tasks_return(tmp_path):
    tasks = [{"name": "short", "kwargs": {"length": 3}}, {"name": "endless"}]
    lines = lines_of(train_small(tmp_path, "toy_envs:Constant", {"env.tasks": tasks}))
    assert [{key: line[key] for key in line if "/return" in key} for line in lines] == [{"episode/return/short": 3}] * 6


def test_a_lost_samplers_short_episodes_go_with_its_long_ones():
    from vmpo.data.records import Episodes, SampleReport
    from vmpo.training.episode_metrics import Cohorts

    cohorts = Cohorts(None, 1)
    cohorts.add(0, SampleReport(0, episodes={(0, 0): Episodes(1, -50.0)}, oldest_running={(0, 0): 3}))
    cohorts.add(1, SampleReport(0, episodes={(0, 0): Episodes(1, -1.0)}, oldest_running={(0, 0): 0}))
    assert not cohorts.take_complete()[0].count
    cohorts.forget(1)
    assert cohorts.take_complete() == (Episodes(1, -50.0), 0)


def test_an_episode_without_a_success_key_has_failed_and_other_keys_have_their_share(tmp_path):
    settings = {"env.log": ["is_success", "prize"], "run.total_steps": 1000}
    lines = lines_of(train_small(tmp_path, "misleading_envs:Winner", settings))
    for line in lines:
        assert line["info/is_success"] == line["episode/return"] == line.get("info_share/prize", 0)
        assert line.get("info/prize", 7) == 7
    assert mean_of_first(lines, "info/is_success", 1000) == pytest.approx(0.2, abs=0.04)
    score = vmpo.evaluate(tmp_path, 200)
    assert score["info"] == {"is_success": score["return_mean"], "prize": 7}
    assert score["info_share"] == {"prize": score["return_mean"]}
    assert 0.1 < score["return_mean"] < 0.3


def test_a_stretch_without_a_win_is_logged_as_no_success(tmp_path):
    run = train_small(tmp_path, "misleading_envs:Winner")
    vmpo.resume(run, {"run.total_steps": 400, "env.kwargs.wins": 0, "eval.every_steps": 400}, quiet=True)
    assert (lines_of(run)[-1]["info/is_success"], lines_of(run)[-1]["eval/info/is_success"]) == (0, 0)
    assert vmpo.evaluate(run)["info"] == {"is_success": 0}


@pytest.mark.parametrize(("length", "is_told"), [(900, True), (30, False)])
def test_the_end_of_a_run_says_if_no_episode_finished(length, is_told, tmp_path, caplog):
    train_small(tmp_path, "toy_envs:Constant", length=length)
    assert ("no episode finished in training, which saw only the first 40 steps" in caplog.text) == is_told


def test_the_end_of_a_run_says_if_endless_episodes_held_up_the_others(tmp_path, caplog):
    train_small(tmp_path, "toy_envs:Constant", {"env.tasks": [{"name": "a", "kwargs": {"length": 3}}, {"name": "b"}]})
    assert "episode/return has only 0 of the 48 episodes" in caplog.text
