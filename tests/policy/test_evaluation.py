"""An evaluation scores whole episodes, on an env of its own, and says all that matters."""

import json

import pytest

import vmpo
from support import last_line, train_small
from vmpo.cli import main
from vmpo.errors import InputError, RunError
from vmpo.storage.checkpoints import Checkpoint

SCORED = {"eval.every_steps": 100, "eval.episodes": 4}
HALVE = {"path": "gymnasium.wrappers.ClipReward", "kwargs": {"max_reward": 0.5}}


def best(run):
    return Checkpoint.read(run / "checkpoints" / "best.pt")


@pytest.mark.parametrize("env", ["Brittle", "brittles"])
def test_an_episode_that_a_fault_cuts_short_is_played_again(env, tmp_path):
    run = train_small(tmp_path, f"misleading_envs:{env}", {"env.vector": env == "brittles"}, risk=0.0)
    score = vmpo.evaluate(run, 20, overrides={"env.kwargs.risk": 0.1})
    assert (score["episodes"], score["return_min"], score["return_max"]) == (20, -10, -10)
    assert score["faults"] > 10
    with pytest.raises(RunError, match=r"episodes of misleading_envs:\w+ ended with a non-finite"):
        vmpo.evaluate(run, overrides={"env.kwargs.risk": 1.0})


def test_training_goes_on_without_an_evaluation_whose_episodes_all_fault(tmp_path, caplog):
    with pytest.raises(RunError, match="trained and saved"):
        train_small(tmp_path, "misleading_envs:Brittle", SCORED | {"eval.kwargs.risk": 1.0})
    assert last_line(tmp_path)["env_steps"] >= 300
    assert "skipping an evaluation" in caplog.text


def test_sampled_actions_are_scored_too_where_they_do_far_better(tmp_path, capsys):
    run = train_small(tmp_path / "zigzag", "misleading_envs:Zigzag", SCORED)
    score = vmpo.evaluate(run)
    assert score["return_mean"] == best(run).merit[1] == -20
    assert score["stochastic"]["return_mean"] > -6
    assert main(["eval", str(run)]) == 0
    assert "sampled actions score far higher" in capsys.readouterr().out
    assert "stochastic" not in vmpo.evaluate(train_small(tmp_path / "coin", "misleading_envs:Coin"))


def test_eval_stochastic_picks_the_best_by_sampled_actions(tmp_path):
    run = train_small(tmp_path, "misleading_envs:Zigzag", SCORED | {"eval.stochastic": True})
    assert best(run).merit[1] > -6
    assert vmpo.evaluate(run)["return_mean"] > -6
    assert vmpo.evaluate(run, overrides={"eval.stochastic": False})["return_mean"] == -20
    vmpo.resume(run, {"run.total_steps": 400, "eval.stochastic": False}, quiet=True)
    assert best(run).merit[1] == -20


def test_evaluation_has_its_own_arguments_and_wrappers(tmp_path):
    own = {"env.wrappers": [HALVE], "eval.wrappers": [], "eval.kwargs.wage": 5.0}
    run = train_small(tmp_path, "misleading_envs:Wage", SCORED | own, wage=2.0)
    assert (last_line(run)["episode/return"], last_line(run)["eval/return"]) == (1.5, 15)
    changes = [{}, {"env.kwargs.wage": 7}, {"eval.kwargs.wage": 7}, {"eval.wrappers": "env"}, {"env.wrappers": [HALVE]}]
    assert [vmpo.evaluate(run, 1, overrides=each)["return_mean"] for each in changes] == [15, 21, 21, 1.5, 1.5]


def test_a_curriculum_leaves_the_best_to_be_judged_on_the_evaluations_env(tmp_path):
    run = train_small(tmp_path, "misleading_envs:Wage", SCORED | {"eval.kwargs.wage": 1.0}, wage=9.0)
    vmpo.resume(run, {"run.total_steps": 600, "env.kwargs.wage": 5.0}, quiet=True)
    assert best(run).merit == (True, 3)
    assert not list(run.glob("checkpoints/former*"))


def test_an_evaluations_env_with_other_spaces_is_refused_at_the_start(tmp_path):
    with pytest.raises(InputError, match=r"eval\.kwargs or eval\.wrappers give the env other spaces"):
        train_small(tmp_path, settings={"eval.wrappers": "gymnasium.wrappers.TimeAwareObservation"})


def test_standard_output_holds_the_json_alone(tmp_path, start):
    run = train_small(tmp_path / "run", "misleading_envs:Wage")
    process = start("eval", run, "--json", "--episodes", 1, "--env.id", "misleading_envs:Loud")
    assert process.wait() == 0
    assert json.loads(process.stdout)["return_mean"] == 3
    assert all(f"greetings {how}" in process.stderr for how in ("from Python", "from a child", "from C", "at exit"))
