"""`policy.observes` and `policy.value_observes`: a value function that sees more than the policy."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import vmpo
from stored import stored
from support import last_line, small_config, train_small
from toy_envs import Privileged
from vmpo.errors import InputError
from vmpo.policy.export import export

ENV, SHOWN = "toy_envs:Privileged", {"policy.observes": "shown"}


def without_secret(observation):
    return {key: part for key, part in observation.items() if key != "secret"}


def assert_blind(policy, env):
    """On whole observations, as the sampler has them."""
    whole = [stored(policy.spaces, env.observation(1, secret)) for secret in (0, 1)]
    state = policy.agent.first_state(1)
    low, high = (policy.agent.step_arrays(each, np.ones(1, bool), state)[0].log_probs for each in whole)
    assert torch.equal(low, high)


def test_the_value_function_learns_the_secret_and_the_policy_does_not(tmp_path):
    settings = {"run.total_steps": 1500, "batch.epochs": 3, "loss.eps_categorical": 0.03, "loss.gamma": 0}
    runs = {"blind": SHOWN, "seeing": {}}
    blind, seeing = (vmpo.load_policy(train_small(tmp_path / name, ENV, settings | runs[name])) for name in runs)
    assert_blind(blind, Privileged())
    for shown in (0, 1):
        low, high = (Privileged().observation(shown, secret) for secret in (0, 1))
        assert [seeing.act(each)[0].tolist() for each in (low, high)] == [[shown, 0], [shown, 1]]
        assert blind.act(without_secret(low))[0][0] == shown
        assert blind.value(high) - blind.value(low) > 0.7  # 2, less 1 if the policy always guesses 0


@pytest.mark.parametrize(
    ("settings", "kwargs"),
    [
        ({"policy.input": "layernorm", "policy.core": "gru"}, {}),
        ({"policy.core": "lstm"}, {"picture": True}),
        ({"policy.encoder": "own_parts:Flat", "env.action_mask": "open"}, {"picture": True, "masked": True}),
    ],
)
def test_act_and_an_export_need_only_the_policys_parts(settings, kwargs, tmp_path):
    run = train_small(tmp_path / "run", ENV, SHOWN | settings, **kwargs)
    assert last_line(run)["sync/log_prob_gap"] < 1e-4
    policy, env = vmpo.load_policy(run), Privileged(**kwargs)
    policy.agent.policy_head.linear.weight.normal_(0, 1, generator=torch.Generator().manual_seed(0))
    assert_blind(policy, env)
    export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    layout = json.loads(session.get_modelmeta().custom_metadata_map["vmpo.inputs"])
    keys = [part["path"][0] for part in layout["observations"]["parts"]]
    assert sorted(keys) == (["open", "shown"] if env.masked else ["shown"])

    carried = [np.zeros((1, *layout["state"]["shape"]), np.float32)] if "state" in layout else []
    state = whole_state = None
    for shown, secret in [(0, 1), (1, 1), (1, 0), (0, 0)]:
        observation = env.observation(shown, secret)
        action, state = policy.act(without_secret(observation), state)
        same_action, whole_state = policy.act(observation, whole_state)
        joined = np.float32([np.concatenate([observation[key] for key in keys])])
        actions, *carried = session.run(None, dict(zip(layout, [joined, *carried], strict=True)))
        assert action.tolist() == same_action.tolist() == actions[0].tolist()
        if carried:
            np.testing.assert_array_equal(state, whole_state[: len(state)])
            np.testing.assert_allclose(state, carried[0][0], atol=1e-5)
    assert policy.value(env.observation(0, 0), whole_state) != policy.value(env.observation(0, 1), whole_state)
    with pytest.raises(InputError, match=r"observation\['secret'\].* is missing"):
        policy.value(without_secret(observation))
    if carried:
        with pytest.raises(InputError, match=r"Give act the keys of policy\.value_observes"):
            policy.value(observation, state)


def test_each_own_encoder_is_given_the_space_of_its_own_parts(tmp_path):
    settings = SHOWN | {"policy.value_observes": "secret", "policy.encoder": "own_parts:Flat"}
    policy = vmpo.load_policy(train_small(tmp_path, ENV, settings))
    assert [list(tower.encoder.own.space) for tower in policy.agent.towers] == [["shown"], ["secret"]]
    observation = Privileged().observation(1, 1)
    assert policy.value({"secret": observation["secret"]}) == policy.value(observation)


def test_the_first_lines_say_who_reads_each_part(tmp_path, capfd):
    vmpo.train(small_config(ENV, SHOWN | {"policy.value_observes": "secret", "run.dir": tmp_path}, masked=True))
    said = "".join(capfd.readouterr())
    assert "observation['shown'] as 1 plain number, for the policy alone" in said
    assert "observation['secret']['choice'] as 1 choice, for the value function alone" in said
    assert "observation['open'] as 4 plain numbers, for neither network" in said


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (ENV, {"policy.value_observes": "secrte"}, "policy.value_observes names 'secrte'.*keys are: .*secret"),
        ("CartPole-v1", SHOWN, "policy.observes .* is no Dict"),
        (ENV, SHOWN | {"policy.shared": True}, "the same keys, or turn policy.shared off"),
        (ENV, {"policy.observes": "open", "env.action_mask": "open", "env.kwargs.masked": True}, "nothing to read"),
    ],
)
def test_keys_that_cannot_work_are_refused_before_anything_starts(env, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_small(tmp_path / "run", env, settings)
    assert not (tmp_path / "run").exists()


def test_a_resume_and_a_new_run_from_it_keep_the_keys_in_any_order(tmp_path):
    both = {"policy.observes": ["shown", "secret"], "policy.value_observes": ["secret", "shown"], "policy.shared": True}
    run = train_small(tmp_path / "run", ENV, both, masked=True)
    vmpo.resume(run, {"run.total_steps": 400, "policy.observes": ["secret", "shown"]}, quiet=True)
    with pytest.raises(InputError, match=r"policy\.observes cannot change"):
        vmpo.resume(run, SHOWN | {"run.total_steps": 500, "policy.value_observes": "shown"})
    with pytest.raises(InputError, match=r"needs policy\.observes"):
        train_small(tmp_path / "next", ENV, {"run.init_from": run, "policy.shared": True}, masked=True)
