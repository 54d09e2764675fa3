"""Ordinary envs with awkward habits train as clean ones do, or are named."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

import vmpo
import vmpo.training.launch  # rich draws one random number as it is imported
from support import assert_one_curve, last_line, lines_of, newest, same_tensors, small_config, train_small
from vmpo.envs.make import make_copy
from vmpo.errors import CopyError, EnvError, InputError
from vmpo.policy.scoring import evaluate

EVALUATED = {"eval.every_steps": 100, "eval.episodes": 2}


@pytest.mark.parametrize(
    ("env", "wrappers"), [("awkward_envs:normalising", []), ("CartPole-v1", ["gymnasium.wrappers.NormalizeReward"])]
)
def test_a_normalising_wrapper_is_refused_unless_allowed(env, wrappers, tmp_path):
    with pytest.raises(InputError, match=r"Normalize.*scales.*env\.allow_normalising"):
        train_small(tmp_path, env, {"env.wrappers": wrappers})
    assert lines_of(train_small(tmp_path, env, {"env.wrappers": wrappers, "env.allow_normalising": True}))


def test_the_seed_fixes_the_global_generators_and_the_callers_are_left_alone(tmp_path):
    def callers():
        return random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().numpy()

    runs, scores = [], []
    for name, seed in zip("abc", (1, 1, 2), strict=True):
        random.random(), np.random.rand(), torch.rand(())
        before = callers()
        runs.append(train_small(tmp_path / name, "awkward_envs:Unseeded", EVALUATED | {"run.seed": seed}))
        scores.append((last_line(runs[-1])["eval/return"], evaluate(vmpo.load_policy(runs[-1]), 2).returns))
        np.testing.assert_equal(callers(), before)
    assert same_tensors(newest(runs[0]).learner, newest(runs[1]).learner)
    assert scores[0] == scores[1] != scores[2]
    assert len({line["episode/return"] for line in lines_of(runs[0])}) == len(lines_of(runs[0]))


def test_a_reward_and_flags_in_arrays_of_one_are_read_as_scalars(tmp_path):
    boxed = train_small(tmp_path / "boxed", "awkward_envs:Boxed", EVALUATED)
    assert same_tensors(newest(boxed).learner, newest(train_small(tmp_path / "plain", "toy_envs:Marksman")).learner)
    with pytest.raises(EnvError, match=r"a reward of shape \(2,\)"):
        train_small(tmp_path / "two", "awkward_envs:Boxed", shape=[2])


@pytest.mark.parametrize("kwargs", [{"where": "reset"}, {"where": "step"}, {"where": "step", "max_episode_steps": 9}])
def test_the_old_api_is_named_with_its_wrapper(kwargs, tmp_path):
    with pytest.raises(EnvError, match=r"old Gym API.*GymV21CompatibilityV0"):
        train_small(tmp_path, "awkward_envs:Dated", **kwargs)


def test_a_file_that_a_further_copy_misses_is_not_blamed_on_the_number_of_envs(tmp_path, monkeypatch):
    monkeypatch.setattr("vmpo.envs.make.make_env", lambda _: (tmp_path / "arm.xml").read_text())
    with pytest.raises(CopyError, match="inside a package") as raised:
        make_copy(small_config().env)
    assert "arm.xml" in str(raised.value.__cause__)
    assert "num_envs" not in str(raised.value)


def test_an_exit_is_an_error_like_any_other(tmp_path):
    with pytest.raises(BaseException, match=r"(?s)awkward_envs\.py.*SystemExit: 0") as raised:
        train_small(tmp_path, "awkward_envs:Leaver")
    assert raised.type is EnvError


def test_an_env_may_change_directory_and_neither_the_run_nor_the_caller_follows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home := tmp_path / "home").mkdir()
    (home / "note").touch()
    run = train_small("run", "awkward_envs:Roamer", EVALUATED | {"run.mirror": "mirror"}, home=str(home))
    assert Path.cwd() == tmp_path
    assert [path.name for path in home.iterdir()] == ["note"]
    assert_one_curve(run)
    assert lines_of(tmp_path / "mirror") == lines_of(run)
    assert "eval/return" in last_line(run)


def test_so_may_its_module_when_it_is_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home := tmp_path / "home").mkdir()
    (home / "note").touch()
    Path("settler.py").write_text("import os\nfrom awkward_envs import Roamer\nos.chdir('home')\n")
    assert "eval/return" in last_line(train_small("run", "settler:Roamer", EVALUATED, home="."))


def test_leaving_its_discrete_space_is_named_unless_nothing_reads_it(tmp_path):
    assert lines_of(train_small(tmp_path / "at the end", "awkward_envs:Stray", length=1))
    with pytest.raises(EnvError, match=r"observation\['room'\] is 4, and should be a whole number from 1 to 3"):
        train_small(tmp_path / "midway", "awkward_envs:Stray", length=2)


@pytest.mark.parametrize("fails", ["", "close", "step", "fifth copy"])
def test_every_env_is_closed_however_the_run_ends(fails, tmp_path):
    (still_open := tmp_path / "open").mkdir()
    try:
        train_small(
            tmp_path / "run", "awkward_envs:Tracked", EVALUATED | {"env.kwargs.folder": still_open}, fails=fails
        )
    except EnvError:
        assert fails in ("step", "fifth copy")
    assert not list(still_open.iterdir())


def test_a_simulator_that_allows_one_copy_trains_alone_and_is_scored_at_the_end(tmp_path):
    port = str(tmp_path / "port")
    with pytest.raises(EnvError, match=r"set env\.num_envs to 1"):
        train_small(tmp_path / "many", "awkward_envs:Solitary", port=port)
    lines = lines_of(train_small(tmp_path / "one", "awkward_envs:Solitary", EVALUATED | {"env.num_envs": 1}, port=port))
    assert [line["env_steps"] for line in lines if "eval/return" in line] == [320]


def test_an_env_that_cannot_be_built_is_shown_with_its_arguments_types(tmp_path):
    with pytest.raises(EnvError, match=r"size = '20' \(str\)"):
        train_small(tmp_path, "awkward_envs:Sized", size="20")
