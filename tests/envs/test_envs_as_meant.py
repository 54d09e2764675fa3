"""Whole runs on actions, episodes, models and arguments that are easy to misread."""

import sys

import numpy as np
import pytest
import torch

import misread_envs
import vmpo
from support import newest, same_tensors, small_flags, train_small
from vmpo.cli import main
from vmpo.errors import EnvError, InputError

BRIEF = {"run.total_steps": 100, "eval.every_steps": 0}


def score(run):
    return vmpo.evaluate(run, 2)["return_mean"]


@pytest.fixture
def torchs_modes():
    yield
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "first_action"),
    [
        ("int32", 0, "inf", 1),
        ("int16", -(2**15), 0, -1),
        ("uint16", 0, 2**16 - 1, 1),
        ("uint32", 5, 2**32 - 1, 6),
        ("int8", 0, "inf", 1),
        ("uint8", 0, 255, 127.5),  # a byte's range is meant
        ("int16", 0, 100, 50),
    ],
)
def test_the_extreme_of_an_integer_type_is_no_bound(tmp_path, dtype, low, high, first_action):
    settings = BRIEF | {"run.total_steps": 1, "learner.lr": 1e-9}
    run = train_small(tmp_path, "misread_envs:Amount", settings, dtype=dtype, low=low, high=high)
    assert score(run) / 8 == pytest.approx(first_action, rel=0.02)


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_choices_of_very_uneven_sizes_are_learnt(tmp_path, mixed):
    settings = {"env.action_mask": "allowed", "batch.epochs": 4, "run.total_steps": 1500, "eval.every_steps": 0}
    settings |= {"loss.eps_categorical": 0.5, "loss.eps_eta": 0.1}
    policy = vmpo.load_policy(train_small(tmp_path, "misread_envs:Lopsided", settings, mixed=mixed))
    for side in (0, 1):
        action = policy.act(misread_envs.Lopsided().show(side))[0]
        assert (action["choices"] if mixed else action)[:2].tolist() == [1499, side]


@pytest.mark.parametrize("inherited", [{}, {"autoreset_mode": "NextStep"}], ids=["fresh", "after ALE has run"])
def test_a_vector_env_shows_by_its_final_obs_that_it_resets_in_the_same_step(tmp_path, monkeypatch, inherited):
    monkeypatch.setattr("gymnasium.vector.VectorEnv.metadata", inherited)
    run = train_small(tmp_path, "misread_envs:Restarting", BRIEF | {"env.vector": True})
    assert {line["episode/return"] for line in vmpo.read_metrics(run) if "episode/return" in line} == {4}


def test_one_that_gives_no_final_obs_is_told_to_declare_its_mode(tmp_path):
    with pytest.raises(EnvError, match="autoreset_mode"):
        train_small(tmp_path, "misread_envs:Restarting", {"env.vector": True}, gives_last=False)


def test_a_model_with_no_ctrlrange_is_refused(tmp_path):
    (model := tmp_path / "model.xml").write_text(misread_envs.tumbler(""))
    with pytest.raises(InputError, match=r"no action can vary.*ctrlrange"):
        train_small(tmp_path / "run", "Ant-v5", {"env.physics": "mujoco"}, xml_file=str(model))


@pytest.mark.parametrize(
    ("env", "name"),
    [("Ant-v5", "ant.xml"), ("Ant-v5", "mine.xml"), ("misread_envs:OwnAnt", None), ("misread_envs:OwnAnt-v0", None)],
)
def test_a_model_in_the_working_folder_is_not_passed_over_for_gymnasiums(tmp_path, monkeypatch, env, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / (name or "ant.xml")).write_text(misread_envs.tumbler('ctrlrange="-1 1"'))
    with pytest.raises(InputError, match=rf"rite \./{name or 'ant.xml'}"):
        train_small(tmp_path / "run", env, BRIEF | {"env.physics": "mujoco"}, **{"xml_file": name} if name else {})


def test_a_model_is_the_users_with_a_dot_and_gymnasiums_where_none_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ant.xml").write_text(misread_envs.tumbler('ctrlrange="-1 1"'))
    assert vmpo.make_vector_env("Ant-v5", xml_file="./ant.xml").single_action_space.shape == (1,)
    assert vmpo.make_vector_env("Ant-v5", healthy_z_range=np.array([0.2, 1])).single_action_space.shape == (8,)


def test_a_budget_that_ends_before_any_episode_is_refused_with_values_that_will_do(tmp_path):
    def train(name, envs, steps, env="Endless"):
        settings = {"env.num_envs": envs, "run.total_steps": steps, "eval.every_steps": 0}
        return train_small(tmp_path / name, f"misread_envs:{env}", settings, max_episode_steps=20)

    with pytest.raises(InputError, match=r"run\.total_steps to at least 800, or lower env\.num_envs to at most 20"):
        train("refused", 40, 400)
    train("longer", 40, 800)
    train("fewer", 20, 400)
    train("ends sooner by itself", 40, 400, "Coin")


def test_an_env_may_use_autograd_and_give_its_tensors(tmp_path):
    assert score(train_small(tmp_path, "misread_envs:Derivative", BRIEF)) == 24


@pytest.mark.parametrize("when", ["made", "stepped"])
@pytest.mark.parametrize("mode", ["dtype", "gradients"])
def test_an_env_has_torchs_modes_to_itself(tmp_path, torchs_modes, mode, when):
    run = train_small(tmp_path, "misread_envs:Modal", BRIEF, mode=mode, when=when)
    assert score(run) == 8
    assert newest(run).learner["agent.policy_head.linear.weight"].dtype == torch.float32
    assert torch.get_default_dtype() == torch.float32
    assert torch.is_grad_enabled()


def test_modes_that_an_import_sets_hold_for_all_its_envs_and_for_no_others(tmp_path, monkeypatch, torchs_modes):
    lines = "import torch", "from misread_envs import Modal", "torch.set_default_dtype(torch.float64)"
    (tmp_path / "sets_modes.py").write_text("\n".join([*lines, "torch.set_grad_enabled(False)"]))
    monkeypatch.syspath_prepend(tmp_path)
    for mode in ("dtype", "gradients"):
        assert score(train_small(tmp_path / mode, "sets_modes:Modal", BRIEF, mode=mode, when="never")) == 8
    del sys.modules["sets_modes"]
    assert score(train_small(tmp_path / "other", "misread_envs:Modal", BRIEF, mode="dtype", when="never")) == 0


def test_the_calling_scripts_modes_change_nothing(tmp_path, torchs_modes):
    def results(name):
        run = train_small(tmp_path / name, "misread_envs:Amount", settings, dtype="float32", low=-1, high=1)
        vmpo.resume(run, {"run.total_steps": 200}, quiet=True)
        return newest(run).learner, score(run), vmpo.load_policy(run).act(np.ones(1))[0]

    settings = BRIEF | {"policy.core": "gru", "policy.core_size": 4}
    weights, *usual = results("usual")
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    other_weights, *other = results("other")
    assert same_tensors(weights, other_weights)
    assert other == usual


def test_every_seed_fits_a_c_int(tmp_path):
    run = train_small(tmp_path, "misread_envs:IntSeeded", BRIEF)
    assert vmpo.evaluate(run, 8, seed=2**40)["length_mean"] == 8


@pytest.mark.parametrize(
    ("env", "wrapper", "kwargs", "shapes"),
    [
        ("misread_envs:Board", "ReshapeObservation", {"shape": [3, 6, 6]}, ((3, 6, 6), ())),
        ("misread_envs:Board", "ResizeObservation", {"shape": [8, 8]}, ((8, 8, 3), ())),
        ("Pendulum-v1", "RescaleAction", {"min_action": [0], "max_action": [1.5]}, ((3,), (1,))),
        ("Pendulum-v1", "RescaleObservation", {"min_obs": [0, 0, 0], "max_obs": [1, 1, 2.5]}, ((3,), (1,))),
    ],
)
def test_a_wrapper_gets_the_tuple_or_array_that_it_wants(tmp_path, env, wrapper, kwargs, shapes):
    if wrapper == "ResizeObservation":
        pytest.importorskip("cv2")
    wrappers = [{"path": f"gymnasium.wrappers.{wrapper}", "kwargs": kwargs}]
    spaces = newest(train_small(tmp_path, env, BRIEF | {"env.wrappers": wrappers})).spaces
    assert (spaces.leaves[0].shape, spaces.action.shape) == shapes


@pytest.mark.parametrize("env", ["Typed", "Typed-v0"])
def test_so_does_an_env(tmp_path, env):
    kwargs = {"size": [2, 3], "walls": [[0, 1], [1, 1]], "goal": [1, 2], "names": ["a"]}
    assert score(train_small(tmp_path, f"misread_envs:{env}", BRIEF, **kwargs)) == 8


def test_a_date_in_a_flag_is_text_and_a_count_may_have_a_suffix(tmp_path, capsys):
    settings = {"run.total_steps": "0.2k", "cluster.backend": "inline", "run.dir": tmp_path}
    flags = small_flags("misread_envs:Calendar", settings | {"env.kwargs.start": "2021-03-01"})
    assert not main(["train", *map(str, flags)])
    assert newest(tmp_path).config.run.total_steps == 200
    assert score(tmp_path) == 8
    assert not main(["eval", str(tmp_path), "--episodes", "0.003k", "--max-steps", "1k", "--json"])
    assert '"episodes": 3' in capsys.readouterr().out
