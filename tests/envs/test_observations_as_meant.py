"""Whole runs on observations that are easy to misread."""

import numpy as np
import pytest
import torch

import misread_envs
import vmpo
from support import saved_rounds, small_config, train_small
from vmpo.errors import EnvError, InputError

LEARNS = {"batch.unroll_length": 16, "batch.epochs": 4, "run.total_steps": 1500, "eval.every_steps": 0}
BRIEF = {"run.total_steps": 100, "eval.every_steps": 0}


def score(run):
    return vmpo.evaluate(run, 4)["return_mean"]


@pytest.fixture(scope="module")
def gravity(tmp_path_factory):
    return train_small(tmp_path_factory.mktemp("gravity"), "misread_envs:Gravity", LEARNS)


def test_a_feature_that_never_varied_has_no_effect_and_a_tiny_one_is_learnt(gravity):
    policy = vmpo.load_policy(gravity)
    for side in (0, 1):
        usual, moved = np.array([1e-5 * side, 9.81, 0]), np.array([1e-5 * side, 9.8101, -3])
        assert policy.act(moved)[0] == policy.act(usual)[0] == side
        assert policy.value(moved) == policy.value(usual)


def test_a_run_from_before_constants_were_ignored_still_reads_them(gravity, tmp_path):
    saved = torch.load(saved_rounds(gravity)[-1])
    del saved["spaces"]["ignores_constants"]
    torch.save(saved | {"format": 1}, tmp_path / "old.pt")
    policy = vmpo.load_policy(gravity, str(tmp_path / "old.pt"))
    assert policy.value(np.array([0, 9.81, 1])) != policy.value(np.array([0, 9.81, 0]))


def test_a_constant_in_a_float_image_has_no_effect(tmp_path):
    policy = vmpo.load_policy(
        train_small(tmp_path, "misread_envs:Board", BRIEF | {"policy.images": "last"}, dtype="float32")
    )
    usual, moved, tossed = np.zeros((3, 6, 6, 3))
    moved[2, 2], tossed[0, 0, 0] = 0.01, 1
    assert policy.value(moved) == policy.value(usual) != policy.value(tossed)


@pytest.mark.parametrize(
    ("kwargs", "settings"),
    [
        ({"dtype": "float64"}, {}),
        ({"dtype": "int64", "start": 1_700_000_000_123_456_789}, {}),
        ({"dtype": "uint64", "start": 1_700_000_000_123_456_789}, {}),
        ({"dtype": "float64"}, {"policy.encoder": "misread_envs:DateEncoder"}),
        ({"dtype": "float64"}, {"policy.images.date": "first"}),
    ],
    ids=["float64", "int64", "uint64", "own encoder", "image"],
)
def test_a_small_signal_on_a_large_offset_is_learnt(tmp_path, kwargs, settings):
    run = train_small(tmp_path, "misread_envs:Dated", LEARNS | settings, **kwargs)
    policy, env = vmpo.load_policy(run), misread_envs.Dated(**kwargs)
    assert [policy.act(env.show(side))[0] for side in (0, 1)] == [0, 1]
    assert score(run) == 8


def test_an_own_encoder_gets_the_raw_number_where_float32_holds_it(tmp_path):
    settings, seen = BRIEF | {"policy.encoder": "misread_envs:DateEncoder"}, []
    policy = vmpo.load_policy(train_small(tmp_path, "misread_envs:Dated", settings, start=10**6))
    policy.agent.policy_tower.encoder.own.register_forward_pre_hook(lambda _, given: seen.append(given[0]["date"]))
    policy.act(misread_envs.Dated(start=10**6).show(1))
    assert seen[0].tolist() == [[[10**6 + 1, 3]]]


def test_a_resume_and_a_new_run_from_it_keep_the_offset(tmp_path):
    first = train_small(tmp_path / "first", "misread_envs:Dated", LEARNS)
    later = {"run.init_from": first, "run.seed": 5}
    assert score(train_small(tmp_path / "second", "misread_envs:Dated", LEARNS | BRIEF | later)) == 8
    assert score(vmpo.resume(first, {"run.total_steps": 1700}, quiet=True)) == 8


def test_looking_for_an_offset_takes_no_forbidden_action(tmp_path):
    settings = {"env.action_mask": "allowed", "env.num_envs": 32, "run.total_steps": 160, "eval.every_steps": 0}
    train_small(tmp_path, "misread_envs:DatedAndMasked", settings, max_episode_steps=8)
    assert not misread_envs.DatedAndMasked.forbidden


def test_small_codes_in_an_image_are_learnt(tmp_path):
    assert score(train_small(tmp_path, "misread_envs:Board", LEARNS)) == 8


@pytest.mark.parametrize(
    ("env", "kwargs", "images", "message"),
    [
        ("Board", {}, None, "observation as an image of 6 by 6, with 3 channels last"),
        ("Board", {"dtype": "float32"}, None, "observation as 108 plain numbers. policy.images"),
        ("Board", {"shape": [8, 6, 7]}, "first", "an image of 6 by 7, with 8 channels first"),
        ("Board", {"shape": [8, 6, 7]}, "last", "an image of 8 by 6, with 7 channels last"),
        ("Board", {"shape": [8, 6, 7]}, "none", "336 plain numbers"),
        ("Goal", {}, {"observation": "first"}, "2 channels first; observation['pose'] as 16 plain numbers"),
    ],
)
def test_a_run_says_how_it_reads_each_part_and_goes_on_reading_it_so(tmp_path, capfd, env, kwargs, images, message):
    settings = BRIEF | {"run.dir": tmp_path, "run.total_steps": 1} | ({"policy.images": images} if images else {})
    vmpo.train(small_config(f"misread_envs:{env}", settings, **kwargs))
    assert message in "".join(capfd.readouterr())
    vmpo.resume(tmp_path, {"run.total_steps": 100})
    assert message in "".join(capfd.readouterr())
    assert vmpo.evaluate(tmp_path, 1)["length_mean"] == 8


def test_a_shape_that_does_not_show_its_channels_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\(8, 6, 7\).*policy\.images"):
        train_small(tmp_path, "misread_envs:Board", shape=[8, 6, 7])


def test_policy_images_must_name_a_part(tmp_path):
    with pytest.raises(InputError, match=r"'camera'.*observation, pose"):
        train_small(tmp_path, "misread_envs:Goal", {"policy.images.camera": "first"})


def test_a_run_from_another_reads_images_as_that_did(tmp_path):
    def train(name, settings):
        return train_small(tmp_path / name, "misread_envs:Board", BRIEF | settings, shape=[8, 6, 7])

    later = {"run.init_from": train("first", {"policy.images": "first"})}
    assert vmpo.load_policy(train("second", later)).spaces.leaves[0].image_shape == (8, 6, 7)
    with pytest.raises(InputError, match=r"policy\.images"):
        train("third", later | {"policy.images": "last"})


def test_other_types_and_shapes_than_the_spaces_are_taken_where_nothing_is_lost(tmp_path):
    run = train_small(tmp_path, "misread_envs:Loose", LEARNS)
    policy, loose = vmpo.load_policy(run), misread_envs.Loose().show(1)
    exact = {"level": np.full(1, 0.5, np.float32), "picture": np.full((5, 6, 3), 200, np.uint8), "side": 1}
    assert policy.value(loose) == policy.value(exact)
    assert score(run) == 8


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"shape": [6, 5, 3]}, r"has shape \(6, 5, 3\), and should have \(5, 6, 3\)"),
        ({"shade": 300}, "is int64 from 300 to 300"),
        ({"shade": 0.5}, "is float64 from 0.5 to 0.5"),
    ],
)
def test_a_part_that_does_not_convert_is_named(tmp_path, kwargs, message):
    with pytest.raises(EnvError, match=rf"observation\['picture'\] {message}"):
        train_small(tmp_path, "misread_envs:Loose", **kwargs)
