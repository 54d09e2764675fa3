import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import vmpo
from support import last_line, lines_of, small_config, train_small
from toy_envs import Doors
from vmpo.data.masks import flat_mask
from vmpo.envs.describe import describe
from vmpo.errors import EnvError, InputError
from vmpo.networks.heads import CategoricalHead
from vmpo.policy.export import export

MASKED = {"env.action_mask": "open", "eval.every_steps": 300}


@pytest.mark.parametrize(
    ("where", "mixed", "settings"),
    [("obs", False, {"batch.shuffle": "unrolls", "loss.returns": "batch"}), ("info", True, {"policy.core": "gru"})],
)
def test_a_locked_door_is_never_tried_in_training_scoring_or_acting(where, mixed, settings, tmp_path):
    run = train_small(tmp_path / "run", "toy_envs:Doors", MASKED | settings, where=where, mixed=mixed)
    assert all(line["sync/log_prob_gap"] < 1e-4 and line["kl/categorical_at_end"] < 0.1 for line in lines_of(run))
    assert "eval/return" in last_line(run)
    assert vmpo.evaluate(run, stochastic=True)["length_mean"] == 5
    policy, env = vmpo.load_policy(run), Doors(where, mixed)
    for seed in range(20):
        seen, info = env.reset(seed=seed)
        env.step(policy.act(seen, action_mask=info.get("open"))[0])
    assert np.isfinite(policy.value(seen))


def test_an_exported_policy_takes_the_mask_and_joins_the_parts_of_its_action(tmp_path):
    policy = vmpo.load_policy(train_small(tmp_path / "run", "toy_envs:Doors", MASKED, mixed=True))
    export(policy, tmp_path / "policy.onnx")
    shown = [Doors().reset(seed=seed) for seed in range(20)]
    inputs = {
        "observations": np.float32([seen["x"] for seen, _ in shown]),
        "action_mask": np.float32([np.concatenate(info["open"]) for _, info in shown]),
    }
    expected = [np.concatenate(policy.act(seen, action_mask=info["open"])[0]) for seen, info in shown]
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    for mask, message in ((None, "missing"), ([1, 1], "holds 2 numbers")):
        with pytest.raises(InputError, match=rf"{message}.*action_mask=info\['open'\]"):
            policy.act(shown[0][0], action_mask=mask)


def test_forbidden_choices_have_no_part_in_the_entropy_or_the_kl():
    head, features = CategoricalHead(1, (2, 3), small_config().policy), torch.zeros(1)
    mask = torch.tensor([0, 0, 1, 0, 1])
    head.linear.bias.data.zero_()
    before = head(features, mask)
    head.linear.bias.data += torch.tensor([5, 0, 0, 0, 7, 0])
    after = head(features, mask)
    assert after.log_probs.exp().tolist() == [[0.5, 0.5, 0], [0.5, 0, 0.5]]  # where none is allowed, all are alike
    assert after.kl_from(before).item() == 0
    assert after.entropy().item() == pytest.approx(2 * np.log(2))


@pytest.mark.parametrize(
    ("env", "key", "kind", "message"),
    [
        ("Pendulum-v1", "open", InputError, "only a Box"),
        ("toy_envs:Doors", "x", InputError, "holds 1 numbers, and there are 6 choices"),
        ("toy_envs:Doors", "opne", EnvError, "'opne', which the observation lacks.*missing"),
    ],
)
def test_a_mask_that_does_not_fit_is_named(env, key, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        train_small(tmp_path, env, {"env.action_mask": key})


def test_a_mask_may_have_the_structure_of_the_action():
    action = Dict([("z", Discrete(2)), ("a", Tuple([Box(0, 1), Discrete(3)]))])
    mask = {"a": (None, [0, 0, 1]), "z": [1, 0]}
    assert flat_mask(describe(Discrete(2), action).action, mask).tolist() == [
        1,
        0,
        0,
        0,
        1,
    ]
