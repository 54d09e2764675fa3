from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import data_equivalence

import own_parts
import vmpo
from stored import stored
from support import EVERY_ROUND, lines_of, newest, saved_rounds, small_config, train_small
from toy_envs import SIGNS
from vmpo.cli import main
from vmpo.config.loading import override
from vmpo.envs.describe import describe
from vmpo.errors import InputError
from vmpo.networks.agent import make_agent
from vmpo.policy.export import export
from vmpo.storage.checkpoints import Checkpoint

OWN = {"policy.encoder": "own_parts:Flat"}


def as_arrays(value):
    if isinstance(value, dict):
        return {key: as_arrays(inner) for key, inner in value.items()}
    return tuple(map(as_arrays, value)) if isinstance(value, tuple) else np.asarray(value, np.float32).squeeze()


@pytest.mark.parametrize(
    "space", [*(space for space, _ in SIGNS.values()), Box(0, 255, (2, 6, 7, 3), np.uint8)], ids=str
)
def test_an_encoder_is_given_the_space_and_its_observations_as_they_are(space):
    spaces, seen = describe(space, Discrete(2)), []
    agent = make_agent(spaces, small_config(settings=OWN))
    (own := agent.policy_tower.encoder.own).register_forward_pre_hook(lambda _, given: seen.extend(given))
    space.seed(0)
    agent.step_arrays(stored(spaces, raw := space.sample()), np.zeros(1, bool), torch.zeros(1, 0))
    assert own.space == space
    assert data_equivalence(as_arrays(seen[0]), as_arrays(raw), exact=True)
    if space.shape is not None:
        assert seen[0].shape == (1, *space.shape)
        assert seen[0].dtype == (torch.int64 if spaces.leaves[0].kind == "category" else torch.float32)


def test_it_trains_what_is_not_frozen_and_resumes_loads_and_exports(tmp_path):
    settings = OWN | EVERY_ROUND | {"policy.encoder_kwargs.width": 5, "run.keep_checkpoints": 99, "policy.core": "gru"}
    run = vmpo.resume(train_small(tmp_path / "run", "toy_envs:Quiz", settings, sign="pixels"), {"run.total_steps": 400})
    assert all(line["sync/log_prob_gap"] < 1e-4 for line in lines_of(run))
    before, after, own = Checkpoint.read(saved_rounds(run)[0]).learner, newest(run).learner, "policy_tower.encoder.own."
    moved = {name.partition(own)[2] for name in after if own in name and not torch.equal(before[name], after[name])}
    assert moved == {"first.weight", "first.bias", "trained.weight", "trained.bias"}

    export(policy := vmpo.load_policy(run), tmp_path / "policy.onnx")
    images = np.random.default_rng(0).integers(256, size=(3, 12, 12, 3), dtype=np.uint8)
    inputs = {"observations": np.float32(images), "state": np.zeros((3, 64), np.float32)}
    _, states = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    np.testing.assert_allclose(states, [policy.act(image)[1][:64] for image in images], atol=1e-4)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"extra": "dropout"}, "as dropout and batch norm do"),
        ({"extra": "norm"}, "as dropout and batch norm do"),
        ({"extra": "flat"}, r"gave torch.float32 \[40\]"),
        ({"depth": 3}, "unexpected keyword argument 'depth'"),
    ],
)
def test_one_that_cannot_work_is_refused_with_the_reason(kwargs, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_small(tmp_path / "run", settings=OWN | {"policy.encoder_kwargs": kwargs})
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_cannot_have_a_function_called(tmp_path):
    saved = newest(train_small(tmp_path / "run"))
    replace(saved, config=override(saved.config, {"policy.encoder": "own_parts:not_a_module"})).write(tmp_path / "x.pt")
    with pytest.raises(InputError, match=r"not a subclass of torch\.nn\.Module"):
        vmpo.load_policy(tmp_path / "x.pt")
    assert not own_parts.CALLS


def test_it_only_ever_sees_observations_that_the_env_could_give(tmp_path):
    settings = {"policy.encoder": "own_parts:Direction", "run.total_steps": 600}
    assert sum(line["episode/ended"] for line in lines_of(train_small(tmp_path, settings=settings))) > 8
    most = np.finfo(float).max
    make_agent(describe(Box(-most, most, (2,), float), Discrete(2)), small_config(settings=settings))


def test_one_from_a_script_may_move_to_a_module_but_not_change(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("__main__.Net", own_parts.Direction, raising=False)
        run = train_small(tmp_path / "run", settings={"policy.encoder": "__main__:Net"})
    assert main(["eval", str(run)]) == 2
    assert "running script" in capsys.readouterr().err
    assert main(["eval", str(run), "--policy.encoder", "own_parts:Flat"]) == 2
    assert "do not fit" in capsys.readouterr().err
    moved = {"policy.encoder": "own_parts:Direction"}
    assert vmpo.evaluate(run, overrides=moved)["episodes"] == 10
    train_small(tmp_path / "next", settings=moved | {"run.init_from": run})
    assert vmpo.load_policy(vmpo.resume(run, moved | {"run.total_steps": 400})).env_steps >= 400
