import csv
import json
import shutil
from functools import reduce
from operator import getitem
from unittest.mock import Mock

import imageio.v2 as imageio
import pytest

import vmpo
from support import TESTS, last_line, small_config, small_flags, train_small
from tests.fixtures.write import COMPARE
from vmpo.cli import main
from vmpo.config.loading import override
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.folder import read_config, write_config
from vmpo.studies.arms import make_arms
from vmpo.studies.report import write_report
from vmpo.studies.runs import Run
from vmpo.system.hardware import processor
from vmpo.training.round_metrics import RoundMetrics


def compare(out, *more, env="CartPole-v1"):
    flags = small_flags(env, {"cluster.backend": "inline", "eval.max_steps": 20})
    return main(list(map(str, ["compare", "--out", out, *flags, *more])))


def rows_of(out, name="results.csv"):
    return list(csv.DictReader((out / name).read_text().splitlines()))


def test_sync_meets_async_by_default_and_a_second_start_keeps_what_is_finished(tmp_path, capsys):
    assert compare(tmp_path, "--seeds", 1) == 0
    first = {path: path.read_bytes() for path in tmp_path.glob("*/*/metrics.jsonl")}
    next(tmp_path.glob("1-*/seed-0/final.json")).unlink()  # as if interrupted
    assert compare(tmp_path, "--seeds", 2) == 0
    assert len(first) == 2
    assert all(path.read_bytes() == data for path, data in first.items())
    rows = rows_of(tmp_path)
    assert [(row["arm"], row["seed"], float(row["lag_mean"]) > 0) for row in rows] == [
        (f"sync.mode={mode}", seed, mode == "async") for seed in "01" for mode in ("sync", "async")
    ]
    assert [row["sync.mode"] for row in rows] == ["sync", "async"] * 2
    report = (tmp_path / "report.md").read_text()
    for fact in ("Env: CartPole-v1", "300 steps", "Seeds: 0; 1", processor(), f"\n    vmpo compare --out {tmp_path} "):
        assert fact in report
    assert "take turns, so async cannot overlap. So no claim is made on time.**" in report
    judged = {row["measure"] for row in rows_of(tmp_path, "differences.csv")}
    assert {"final return", "area under the curve"} <= judged
    assert not any("second" in measure for measure in judged)
    assert all(imageio.imread(tmp_path / name).std() > 0 for name in ("returns.png", "timeline.png"))
    assert compare(tmp_path, "--loss.gamma", 0.5) == 2
    assert rows_of(tmp_path) == rows
    assert "other settings: loss.gamma = 0.995." in capsys.readouterr().err


def test_a_key_that_the_command_leaves_out_keeps_its_stored_value(tmp_path):
    released = ["--loss.gamma", 0.99, "--loss.td_lambda", 0.95, "--loss.eps_eta", 0.01]
    assert compare(tmp_path, "--seeds", 1, *released) == 0
    assert compare(tmp_path, "--seeds", 2) == 0
    losses = [read_config(run).loss for run in tmp_path.glob("*/seed-1")]
    assert [(loss.gamma, loss.td_lambda, loss.eps_eta) for loss in losses] == [(0.99, 0.95, 0.01)] * 2


def test_a_failed_run_shows_as_failed(tmp_path):
    assert compare(tmp_path, "--seeds", 1, "--vary", "env.kwargs.fault=<b>|x,raise", env="toy_envs:Counter") == 1
    assert [row["status"] for row in rows_of(tmp_path)] == ["finished", "failed"]
    report = (tmp_path / "report.md").read_text()
    assert "1 of the runs failed" in report
    assert "gearbox jammed" in report
    assert r"\<b\>\|x" in report


@pytest.mark.parametrize("vary", ["sync.mode=sync", "sync.mod=a,b", "sync.mode=sync,fast", "run.seed=1,2"])
def test_a_bad_arm_is_refused_before_any_run(vary, tmp_path):
    assert compare(tmp_path, "--vary", vary) == 2
    assert not list(tmp_path.iterdir())


def test_arms_are_every_combination_and_lists_stay_whole():
    arms = make_arms(small_config(), ["policy.hidden=[8,8],[4]", "policy.std=exp, softplus"], 1).values()
    assert [(arm.config.policy.hidden, arm.config.policy.std) for arm in arms] == [
        (hidden, std) for hidden in ((8, 8), (4,)) for std in ("exp", "softplus")
    ]


def test_nested_values_stay_whole():
    arms = make_arms(small_config(), ['env.wrappers=[],[{path="a.B",kwargs={size=[1,2]}}]'], 1).values()
    assert [[wrapper.kwargs for wrapper in arm.config.env.wrappers] for arm in arms] == [[], [{"size": [1, 2]}]]


@pytest.mark.parametrize(
    ("vary", "values", "cells"),
    [
        (
            """env.kwargs.x="a,b", 'c, [d',it's,"1",1""",
            ["a,b", "c, [d", "it's", "1", 1],
            ["a,b", "c, [d", "it's", "1", "1"],
        ),
        (r'''env.kwargs.x="1,2","None","C:\x, c","\t"''', *[["1,2", "None", r"C:\x, c", "\t"]] * 2),
        ('policy.hidden="8,8",4', [(8, 8), (4,)], ["8,8", "4"]),
        ('cluster.address="a:1,b:2",auto', ["a:1,b:2", "auto"], ["a:1,b:2", "auto"]),
        ('env.kwargs={x="},"},{x=2}', [{"x": "},"}, {"x": 2}], ['{x="},"}', "{x=2}"]),
    ],
)
def test_quotes_keep_a_value_whole(vary, values, cells):
    arms, key = make_arms(small_config(), [vary], 1).values(), vary.partition("=")[0]
    assert [reduce(getitem, key.split("."), arm.config.model_dump()) for arm in arms] == values
    assert [arm.values[key] for arm in arms] == cells


@pytest.mark.parametrize(
    ("lengths", "words"),
    [("900,901", "**No run finished an episode"), ("2,900", "In 1 of the runs no episode finished")],
)
def test_the_report_says_when_no_episode_finished(lengths, words, tmp_path):
    assert compare(tmp_path, "--seeds", 1, "--vary", f"env.kwargs.length={lengths}", env="toy_envs:Constant") == 0
    assert words in (tmp_path / "report.md").read_text()
    assert rows_of(tmp_path)[1]["episodes"] == "0"


def test_a_refused_comparison_can_be_corrected_and_continued_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    flags = ["--seeds", 1, "--env.kwargs.healthy_z_range", "[0.7,inf]"]
    assert compare("~/out", *flags, "--run.mirror", "nosuch://bucket", env="Hopper-v5") == 2
    assert [compare("~/out", *flags, env="Hopper-v5") for _ in range(2)] == [0, 0]
    assert len(rows_of(tmp_path / "out")) == 2


def test_the_table_has_each_runs_own_figures(tmp_path):
    run = train_small(tmp_path / "run", "toy_envs:Counter", {"env.num_envs": 3}, length=1)
    last, score = last_line(run), {"return_mean": 2000, "return_std": 0, "episodes": 30, "faults": 0, "seed": 0}
    (run / "final.json").write_text(json.dumps(score))
    (run / "curve.json").write_text('[{"env_steps": 0, "seconds": 0, "return_mean": 0, "variance_of_mean": 0}]')
    write_report([Run("only", {}, read_config(run))], tmp_path, threshold=500, command="")
    row = rows_of(tmp_path)[0]
    assert float(row["seconds_to_threshold"]) == pytest.approx(last["seconds"] / 4)
    assert int(row["steps_to_threshold"]) == round(last["env_steps"] / 4)
    assert float(row["area_under_curve"]) == 1000
    assert float(row["dropped_share"]) == pytest.approx(1 / 9)
    assert float(row["steps_per_second"]) == last["env_steps"] / last["seconds"]


def test_curves_are_evaluations_from_start_to_end_and_are_scored_once(tmp_path, monkeypatch):
    flags = ["--vary", "env.kwargs.wage=1,2", "--eval.every_steps", 0, "--eval.max_steps", 2, "--threshold", 3]
    assert compare(tmp_path, *flags, "--seeds", 2, env="misleading_envs:Wage") == 0
    for run in tmp_path.glob("*/seed-*"):
        steps = [point["env_steps"] for point in json.loads((run / "curve.json").read_text())]
        assert steps == [0, *(line["env_steps"] for line in vmpo.read_metrics(run)[:-1])]
        assert not (run / "curve").exists()
    rows = rows_of(tmp_path)  # an episode of training has three steps, so both arms would reach 3 there
    figures = [(row["area_under_curve"], row["reached_threshold"], row["steps_to_threshold"]) for row in rows]
    assert figures == [("2.0", "0", ""), ("4.0", "1", "0")] * 2
    report = (tmp_path / "report.md").read_text()
    for words in ("2 of the runs never reached the threshold", "never; never", "say nothing of their speed on Ray"):
        assert words in report
    differences = {row["measure"]: float(row["value"]) for row in rows_of(tmp_path, "differences.csv")}
    assert len(differences) == 5
    assert differences["steps to the threshold"] == -min(int(row["env_steps"]) for row in rows[::2])
    monkeypatch.setattr("vmpo.policy.scoring._play", Mock(side_effect=AssertionError("it is scored again")))
    assert compare(tmp_path, *flags, "--seeds", 2, env="misleading_envs:Wage") == 0
    assert rows_of(tmp_path) == rows


@pytest.mark.parametrize("budget", [{"run.total_steps": 2400}, {"run.total_steps": 1e9, "run.max_seconds": 40}])
def test_a_run_keeps_its_networks_at_each_twentieth_of_either_budget(budget, tmp_path, monkeypatch):
    monkeypatch.setattr(RoundMetrics, "now", lambda self: self.counters.round + 1.0)  # a second for each round
    write_config(tmp_path, small_config(settings={"run.dir": tmp_path} | budget))
    (tmp_path / "curve").mkdir()
    vmpo.resume(tmp_path, quiet=True)
    kept = [Checkpoint.read(path) for path in sorted(tmp_path.glob("curve/*"))]
    shares = [each.counters.round / last_line(tmp_path)["round"] for each in kept]
    assert shares == pytest.approx([point / 20 for point in range(20)], abs=0.03)
    assert all(name.startswith("agent.") for name in kept[-1].learner)


def test_returns_under_a_budget_in_seconds_are_not_judged_if_the_times_mean_nothing(tmp_path):
    assert compare(tmp_path, "--seeds", 2, "--run.max_seconds", 1e-6, env="misleading_envs:Coin") == 0
    assert "nor on final return or area, as the budget is in seconds" in (tmp_path / "report.md").read_text()
    assert {row["measure"] for row in rows_of(tmp_path, "differences.csv")} <= {"steps to the threshold"}


def test_runs_of_an_earlier_release_keep_their_final_return_and_are_said_to_have_no_curve(tmp_path):
    out = shutil.copytree(TESTS / "fixtures" / "881c5fb" / "comparison", tmp_path / "out")
    assert main(["plot", str(out), "--out", str(tmp_path / "old.png")]) == 0
    assert main([*COMPARE, "--seeds", "2", "--out", str(out)]) == 0
    figures = [(bool(row["final_return"]), bool(row["area_under_curve"])) for row in rows_of(out)]
    assert figures == [(True, False)] * 2 + [(True, True)] * 2
    assert "No area or time to the threshold is known for 2 of the runs" in (out / "report.md").read_text()


def test_a_comparison_goes_on_though_its_runs_chose_other_values_for_their_machine(tmp_path):
    assert compare(tmp_path, "--seeds", 1, "--learner.threads", 0, env="misleading_envs:Coin") == 0
    for run in tmp_path.glob("*/seed-0"):
        chosen = {"cluster.samplers": 2, "learner.threads": 3, "env.group_size": 4}
        write_config(run, override(read_config(run), chosen))
    next(tmp_path.glob("*/seed-0/final.json")).unlink()
    assert compare(tmp_path, "--seeds", 2, env="misleading_envs:Coin") == 0
    assert [row["status"] for row in rows_of(tmp_path)] == ["finished"] * 4


def test_a_threshold_must_be_a_number(tmp_path, capsys):
    assert compare(tmp_path, "--threshold", "nan") == 2
    assert "--threshold: nan is not a finite number" in capsys.readouterr().err


def test_a_stored_plan_cannot_add_code_that_the_command_does_not_name(tmp_path, capsys):
    assert compare(tmp_path, "--seeds", 1) == 0
    plan = tmp_path / "comparison.toml"
    plan.write_text(plan.read_text().replace('objective = ""', 'objective = "os:abort"'))
    assert compare(tmp_path, "--seeds", 2) == 2
    assert "other settings: loss.objective = 'os:abort'" in capsys.readouterr().err


def test_a_comparison_whose_runs_failed_at_once_may_go_on_with_other_networks(tmp_path):
    assert compare(tmp_path, "--seeds", 1, "--env.kwargs.fault", "raise", env="toy_envs:Counter") == 1
    assert compare(tmp_path, "--seeds", 1, "--policy.hidden", 8, env="toy_envs:Counter") == 0


def test_a_last_copy_to_the_mirror_that_failed_is_made_by_the_next_start(tmp_path, monkeypatch):
    flags = ["--seeds", 1, "--run.mirror", tmp_path / "mirror"]
    with monkeypatch.context() as patch:
        patch.setattr("vmpo.storage.mirror.Mirror._copy", Mock(side_effect=OSError("it is down")))
        patch.setattr("vmpo.storage.mirror._LAST_COPY_SECONDS", 0.1)
        assert compare(tmp_path / "out", *flags) == 1
    assert compare(tmp_path / "out", *flags) == 0
    assert len(list(tmp_path.glob("mirror/*/seed-0/metrics.jsonl"))) == 2
