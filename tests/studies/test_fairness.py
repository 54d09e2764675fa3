"""A comparison names no winner that chance, a crash or the way of scoring has made."""

import csv
import json

import pytest

import vmpo
from support import small_flags, train_small
from vmpo.cli import main
from vmpo.config.loading import override


def compare(out, env, vary, *more):
    flags = small_flags(f"misleading_envs:{env}", {"cluster.backend": "inline", "run.total_steps": 200})
    assert main(list(map(str, ["compare", "--out", out, *flags, "--vary", vary, *more]))) == 0
    return (out / "report.md").read_text(), list(csv.DictReader((out / "results.csv").read_text().splitlines()))


def test_each_seed_is_scored_on_episodes_of_its_own(tmp_path):
    report, rows = compare(tmp_path, "Coin", "env.kwargs.skip=0,1")
    assert len({row["final_return"] for row in rows}) == 6
    points = [each["return_mean"] for path in tmp_path.glob("*/*/curve.json") for each in json.loads(path.read_text())]
    assert len(set(points)) == len(points) > 6
    assert "The seeds cannot tell which arm is best in final return" in report


@pytest.mark.slow
@pytest.mark.parametrize("rare", [False, True], ids=["normal", "rare prizes, so seeds often tie"])
def test_equal_arms_have_a_winner_no_more_often_than_chance_allows(rare, tmp_path):
    """What is done does not matter in this env, so one policy stands for all. benchmarks/comparisons trains them."""
    from vmpo.policy.evaluation import scores_of, variance_of_mean
    from vmpo.studies.measures import Measure
    from vmpo.studies.statistics import Seeds
    from vmpo.studies.verdict import judge

    policy = vmpo.load_policy(train_small(tmp_path, "misleading_envs:Coin", {"eval.stochastic": True}, rare=rare))

    def arm(skip, first_seed):
        policy.config = override(policy.config, {"env.kwargs.skip": skip})
        scores = [scores_of(policy, 30, first_seed + seed)[0] for seed in range(3)]
        return Seeds([each["return_mean"] for each in scores], sum(map(variance_of_mean, scores)) / 3)

    finals = [Measure("final return", "", {"a": arm(0, 3 * each), "b": arm(1, 3 * each)}) for each in range(200)]
    assert sum(bool(judge([each])[0].winner) for each in finals) <= 10


def test_an_env_does_not_win_by_crashing(tmp_path):
    report, rows = compare(tmp_path, "Brittle", "env.kwargs.risk=0.0,0.02", "--seeds", 2)
    assert {row["final_return"] for row in rows} == {"-10.0"}
    assert "The seeds cannot tell which arm is best in final return" in report
    trained, scored = (sum(int(row[column]) for row in rows) for column in ("faults", "final_faults"))
    assert f"risk=0.02, faults cut short {trained} episodes in training and {scored} in the final" in report
    assert trained
    assert scored


def test_both_scores_are_given_where_sampled_actions_do_far_better(tmp_path):
    report, rows = compare(tmp_path, "Zigzag", "learner.lr=1e-3,2e-3", "--seeds", 1)
    assert all(float(row["final_return"]) == -20 and float(row["final_return_stochastic"]) > -6 for row in rows)
    assert "Sampled actions score far higher" in report


def test_a_score_on_shared_episodes_is_taken_again_unless_the_checkpoints_are_gone(tmp_path):
    _, before = compare(tmp_path, "Coin", "env.kwargs.skip=0,1", "--seeds", 1)
    for path in tmp_path.glob("*/*/final.json"):
        score = json.loads(path.read_text())
        path.write_text(json.dumps({key: score[key] for key in score.keys() - {"seed"}} | {"return_mean": 99.0}))
    for path in tmp_path.glob("1-*/*/checkpoints/*"):
        path.unlink()
    _, after = compare(tmp_path, "Coin", "env.kwargs.skip=0,1", "--seeds", 1)
    assert [row["final_return"] for row in after] == [before[0]["final_return"], "99.0"]
