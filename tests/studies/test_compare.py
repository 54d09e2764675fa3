import csv
from functools import reduce
from operator import getitem
from unittest.mock import Mock

import imageio.v2 as imageio
import pytest

from support import last_line, lines_of, small_config, small_flags, train_small
from vmpo.cli import main
from vmpo.storage.folder import read_config
from vmpo.studies.arms import make_arms
from vmpo.studies.learning_curves import by_setting, over_seeds, training_curve
from vmpo.studies.report import Run, write_report
from vmpo.studies.statistics import Seeds, margin, t_quantile, verdict
from vmpo.system.hardware import processor


def compare(out, *more, env="CartPole-v1"):
    flags = small_flags(env, {"cluster.backend": "inline", "eval.max_steps": 20})
    return main(list(map(str, ["compare", "--out", out, *flags, *more])))


def rows_of(out):
    return list(csv.DictReader((out / "results.csv").read_text().splitlines()))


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


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (9, 2.262), (120, 1.980)])
def test_intervals_follow_students_table(degrees, tabled):
    assert t_quantile(degrees, 0.95) == pytest.approx(tabled, abs=2e-3)
    assert margin(Seeds([1, 2, 3])) == pytest.approx(4.303 / 3**0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("other", "start"),
    [
        ([10, 11, 12], "b ends with the highest"),
        ([2, 3, 4], "The seeds cannot tell b from a"),
        ([99], "The seeds cannot"),
    ],
)
def test_the_verdict_says_when_the_seeds_cannot_tell(other, start):
    assert verdict({"a": Seeds([1, 2, 3]), "b": Seeds(other)}, 0).startswith(start)


@pytest.mark.parametrize(("chance", "start"), [(0, "b ends with the highest"), (1, "The seeds cannot")])
def test_seeds_that_tie_are_no_surer_than_their_episodes(chance, start):
    assert verdict({"a": Seeds([0, 0, 0], chance), "b": Seeds([1, 1, 1], chance)}, 0).startswith(start)


def test_two_seeds_that_tie_in_each_arm_name_no_winner():
    assert verdict({"a": Seeds([0, 0]), "b": Seeds([1, 1])}, 0).startswith("The seeds cannot")


def test_a_curve_weighs_rounds_by_their_episodes():
    lines = [{"seconds": at, "episode/return": 10 * (at % 2), "episode/count": 1 + 2 * (at % 2)} for at in range(100)]
    seconds, returns = training_curve(lines, "seconds")
    assert seconds.tolist() == list(range(1, 100, 2))
    assert set(returns) == {7.5}


def test_a_band_has_each_seed_over_its_own_span():
    def run(*points):
        return [{"seconds": at, "episode/return": value, "episode/count": 1} for at, value in points]

    seconds, returns = over_seeds([run((0, 0), (4, 40)), run((1, 5), (3, 9), (8, 9)), [{"seconds": 1}]], "seconds")
    assert seconds.tolist() == [0, 1, 3, 4, 8]
    assert returns.tolist() == [[0, 10, 30, 40, None], [None, 5, 9, 9, 9]]


def test_plot_puts_the_seeds_of_a_setting_together(tmp_path):
    runs = [
        train_small(tmp_path / f"{gamma}" / f"seed-{seed}", settings={"loss.gamma": gamma, "run.seed": seed})
        for gamma, seed in ((0.5, 0), (0.9, 0), (0.5, 1))
    ]
    assert by_setting(runs) == {"0.5/seed-0 and 1 more": runs[::2], "0.9/seed-0": runs[1:2]}
    (runs[2] / "config.toml").write_text("[loss]\nfrom_a_later_release = 1")
    assert list(by_setting(runs).values()) == [[run] for run in runs]


def test_the_table_has_each_runs_own_figures(tmp_path):
    run = train_small(tmp_path / "run", "toy_envs:Counter", {"env.num_envs": 3}, length=1)
    write_report([Run("only", {}, read_config(run))], tmp_path, threshold=1000, command="")
    row, last = rows_of(tmp_path)[0], last_line(run)
    assert float(row["seconds_to_threshold"]) == next(
        x["seconds"] for x in lines_of(run) if x["episode/return"] >= 1000
    )
    assert float(row["dropped_share"]) == pytest.approx(1 / 9)
    assert float(row["steps_per_second"]) == last["env_steps"] / last["seconds"]


def test_plot_needs_only_the_metrics_even_of_a_live_run(tmp_path):
    (live := tmp_path / "_$live$^").mkdir()
    (live / "metrics.jsonl").write_text((train_small(tmp_path / "run") / "metrics.jsonl").read_text()[:-40])
    assert main(["plot", str(live), str(tmp_path / "run"), "--out", str(tmp_path / "curves.png")]) == 0
    assert imageio.imread(tmp_path / "curves.png").std() > 0
    assert main(["plot", str(tmp_path / "missing"), "--out", str(tmp_path / "curves.png")]) == 2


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
