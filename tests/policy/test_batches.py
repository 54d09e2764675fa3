"""`act` and `value` on what a gymnasium vector env gives."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector.utils import iterate

import toy_envs
import vmpo
from support import train_small
from vmpo.errors import InputError

CORE = {"policy.core": "lstm", "policy.core_size": 8}


def trained(folder, name, settings, **kwargs):
    policy = vmpo.load_policy(train_small(folder, f"toy_envs:{name}", settings, **kwargs))
    for weights in policy.agent.policy_head.parameters():  # so that the actions depend on what is observed
        weights.normal_(0, 1, generator=torch.Generator().manual_seed(0))
    return policy


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("name", "settings", "kwargs"),
    [
        ("Quiz", CORE, {"sign": "nested", "reply": "mixed", "questions": 3}),
        ("Quiz", {}, {"sign": "pixels", "reply": "discrete"}),
        ("Recall", CORE, {"delay": 3}),
        ("Doors", {"env.action_mask": "open"}, {}),
    ],
)
def test_a_batch_gets_what_each_of_its_envs_would_get_alone(name, settings, kwargs, count, tmp_path):
    policy = trained(tmp_path, name, settings, **kwargs)
    envs = gymnasium.vector.SyncVectorEnv([lambda: getattr(toy_envs, name)(**kwargs)] * count)
    (observations, info), state, states = envs.reset(seed=0), None, [None] * count
    starts, ended = np.ones(count, bool), np.zeros(count, bool)
    for _ in range(12):
        masks = info.get("open", [None] * count) if name == "Doors" else None
        values = policy.value(observations, state, episode_start=starts)
        actions, state = policy.act(observations, state, masks, episode_start=starts)
        assert envs.action_space.contains(actions)
        pairs = zip(iterate(envs.observation_space, observations), iterate(envs.action_space, actions), strict=True)
        for index, (observation, action) in enumerate(pairs):
            before = None if starts[index] else states[index]
            assert values[index] == pytest.approx(policy.value(observation, before), abs=1e-4)
            if not ended[index]:
                alone, states[index] = policy.act(observation, before, None if masks is None else masks[index])
                flat = (gymnasium.spaces.flatten(envs.single_action_space, each) for each in (action, alone))
                np.testing.assert_allclose(*flat, atol=1e-4)
        observations, _, terminated, truncated, info = envs.step(actions)
        starts, ended = ended, terminated | truncated


def test_a_batch_is_known_by_its_shape_and_its_mistakes_are_named(tmp_path):
    policy = trained(tmp_path, "Recall", CORE)
    actions, state = policy.act(np.zeros((3, 2)))
    assert (actions.shape, state.shape) == ((3,), (3, 32))
    assert np.shape(policy.act(np.zeros((1, 2)))[0]) == ()  # one observation with a spare axis
    with pytest.raises(InputError, match=r"state should be .* \(3, 32\)"):
        policy.act(np.zeros((2, 2)), state, episode_start=[False, False])
    with pytest.raises(InputError, match=r"one flag for each env.*shape \(2,\)"):
        policy.act(np.zeros((3, 2)), episode_start=[True, False])
    with pytest.raises(InputError, match=r"not a batch of 3 observations.*NaN"):
        policy.act(np.full((3, 2), np.nan))
    with pytest.raises(InputError, match="one flag for each env"):
        policy.act(np.zeros(2), episode_start=True)


def test_a_batch_of_masks_may_have_the_structure_of_the_action(tmp_path):
    policy, observations = trained(tmp_path, "Doors", {"env.action_mask": "open"}), {"x": np.zeros((3, 1))}
    masks = np.eye(2)[[0, 1, 0]], np.eye(4)[[3, 2, 1]]
    for given in (masks, np.hstack(masks)):
        assert policy.act(observations, action_mask=given)[0].tolist() == [[0, 13], [1, 12], [0, 11]]
    with pytest.raises(InputError, match="a row for each of the 3 envs"):
        policy.act(observations, action_mask=np.ones(6))


@pytest.mark.parametrize("episode_start", [None, [True]], ids=["left out", "too short"])
def test_a_batch_with_a_state_needs_a_flag_for_each_env(episode_start, tmp_path):
    policy, observations = vmpo.load_policy(train_small(tmp_path, settings={"policy.core": "gru"})), np.zeros((3, 4))
    _, state = policy.act(observations)
    with pytest.raises(InputError, match="episode_start"):
        policy.act(observations, state, episode_start=episode_start)
