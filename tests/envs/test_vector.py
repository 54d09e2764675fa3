import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit

import toy_envs
import vmpo
from support import as_batch, last_line, lines_of, sampler_for, small_config, train_small
from vmpo.errors import InputError
from vmpo.learning.target import freeze
from vmpo.networks.inputs import Inputs

VECTOR = {"env.vector": True}
both_modes = pytest.mark.parametrize("mode", ["NextStep", "SameStep"])


class WithoutInfo(toy_envs.Counter):
    """gymnasium cannot batch a Counter's info once the envs are at different steps."""

    def step(self, action):
        return *super().step(action)[:-1], {}


def real_steps(unrolls):
    """The first env's, as (episode, step, reward)."""
    rows = np.flatnonzero(unrolls.valid[:, 0])
    return np.column_stack([unrolls.vector[rows, 0, :2], unrolls.reward[rows, 0]]).tolist()


@both_modes
def test_every_step_of_an_episode_is_trained_on_and_no_reset(mode):
    sampler = sampler_for(small_config("toy_envs:counters", VECTOR, mode=mode, length=3), stagger=True)
    report, unrolls = sampler.sample(0)
    assert real_steps(unrolls)[:6] == [[e, s, 100 * e + s + 1] for e in range(2) for s in range(3)]
    assert (unrolls.first == (unrolls.vector[..., 1] == 0)).all()
    assert unrolls.terminated.sum() == 16
    episodes = report.episodes[0, 0]
    assert (report.endings[0].finished, episodes.return_sum, episodes.length_sum) == (16, 8 * 312, 48)


@pytest.mark.parametrize("core", ["none", "gru"])
def test_a_time_limit_in_the_same_step_is_worth_the_value_of_the_last_observation(core):
    settings = VECTOR | {"policy.core": core, "popart.warm_start": False, "loss.gamma": 0.5}
    sampler = sampler_for(config := small_config("toy_envs:counters", settings, mode="SameStep", limit=3))
    report, unrolls = sampler.sample(0)
    episode = np.concatenate([unrolls.vector[:3], unrolls.vector[2:3] + np.float32([0, 1, 0])])
    inputs = Inputs(torch.tensor(episode), (), torch.zeros(4, 8, dtype=torch.bool), torch.tensor(unrolls.state[None]))
    last = sampler.agent.value_head.value(sampler.agent(inputs)[1], torch.zeros(1, 8, dtype=torch.long))[-1].numpy()
    target = freeze(sampler.agent, as_batch(unrolls), config, 8)
    assert abs(last - target.values[2].numpy()).min() > 1e-4
    np.testing.assert_allclose(target.returns[2], 3 + 0.5 * last, atol=1e-5)
    assert report.episodes[0, 0].return_sum == 8 * 312


@pytest.mark.parametrize("length", [1, 5, 8])
def test_envs_that_time_out_at_different_steps_each_keep_every_step_and_their_last_observations(length, monkeypatch):
    limits = np.array([1, 2, 3, 50])

    def make(num_envs):
        envs = [lambda limit=limit: TimeLimit(WithoutInfo(), limit) for limit in limits[:num_envs].tolist()]
        return gymnasium.vector.SyncVectorEnv(envs, autoreset_mode="SameStep")

    monkeypatch.setattr(toy_envs, "make", make, raising=False)
    settings = VECTOR | {"env.num_envs": 4, "batch.unroll_length": length, "policy.core": "lstm"}
    sampler, rewards = sampler_for(config := small_config("toy_envs:make", settings)), [[] for _ in limits]
    for _ in range(6):
        unrolls = sampler.sample(0)[1]
        valid, before, after = unrolls.valid, unrolls.vector[:-1, :, :2], unrolls.vector[1:, :, :2]
        assert (after - before)[valid].tolist() == [[0, 1]] * valid.sum()  # the same episode, one step on
        np.testing.assert_array_equal(unrolls.first, unrolls.vector[..., 1] == 0)
        assert freeze(sampler.agent, as_batch(unrolls), config, 4).log_ratio.abs().max() < 1e-5
        for column, own in enumerate(rewards):
            own += unrolls.reward[valid[:, column], column].tolist()
    steps = np.arange(len(rewards[0]))
    assert len(steps) >= 6 * length / 2
    assert rewards == [(100 * (steps // limit) + steps % limit + 1).tolist() for limit in limits]


def test_a_last_observation_that_is_not_finite_is_a_fault_in_the_same_step_too():
    config = small_config("toy_envs:counters", VECTOR, mode="SameStep", limit=3, fault="observation", at=3, every=9)
    report, unrolls = sampler_for(config).sample(0)
    assert report.endings[0].faults == 8
    assert real_steps(unrolls)[:3] == [[0, 0, 1], [0, 1, 2], [1, 0, 101]]
    assert np.isfinite(unrolls.vector).all()


def test_time_limits_in_the_same_step_leave_the_level_right_and_every_update_skipped(tmp_path):
    keys = {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": "SameStep"}, "max_episode_steps": 6}
    lines = lines_of(train_small(tmp_path, "MountainCar-v0", VECTOR | {"loss.gamma": 0.997}, **keys))
    assert all(line["learner/lr"] == 0 and line["popart/mean"] == pytest.approx(-1 / 0.003) for line in lines)


@both_modes
def test_after_a_fault_the_rest_of_the_episode_is_unused(mode):
    keys = {"mode": mode, "length": 4, "fault": "reward", "at": 2, "every": 2}
    report, unrolls = sampler_for(small_config("toy_envs:counters", VECTOR, **keys)).sample(0)
    assert real_steps(unrolls)[:3] == [[0, 0, 1], [1, 0, 101], [1, 1, 102]]
    assert report.endings[0].faults == 8


def test_an_evaluation_has_its_episodes_even_if_none_ends(tmp_path):
    run = train_small(tmp_path, "toy_envs:counters", VECTOR)
    result = vmpo.evaluate(run, 11, overrides={"eval.max_steps": 4})
    assert (result["episodes"], result["cut"], result["return_min"], result["return_max"]) == (11, 11, 10, 10)


@both_modes
def test_masks_and_numbers_come_from_the_batched_info(mode, tmp_path, monkeypatch):
    def make(num_envs, seed):
        seeds.add(seed)
        envs = [lambda: gymnasium.wrappers.RecordEpisodeStatistics(toy_envs.Doors())] * num_envs
        return gymnasium.vector.SyncVectorEnv(envs, autoreset_mode=mode)

    seeds = set()
    monkeypatch.setattr(toy_envs, "make", make, raising=False)
    settings = VECTOR | {"env.action_mask": "open", "env.log": "episode.r", "env.group_size": 4}
    line = last_line(train_small(tmp_path, "toy_envs:make", settings))
    assert line["info/episode.r"] == pytest.approx(line["episode/return"])
    assert len(seeds) == 3


def test_a_registered_vector_env_trains_in_vector_wrappers(tmp_path):
    wrapper = {"path": "gymnasium.wrappers.vector.ClipReward", "kwargs": {"max_reward": 0.5}}
    result = vmpo.evaluate(train_small(tmp_path, settings=VECTOR | {"env.wrappers": [wrapper]}))
    assert result["return_mean"] == pytest.approx(result["length_mean"] / 2)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("toy_envs:counters", {"env.kwargs.num_envs": 2}, "Set env.vector"),
        ("toy_envs:counters", VECTOR | {"env.kwargs.mode": "Disabled"}, "resets itself"),
        ("argparse:Namespace", VECTOR, "not a gymnasium VectorEnv"),
        ("CartPole-v1", VECTOR | {"env.wrappers": "gymnasium.wrappers.vector.NormalizeReward"}, "NormalizeReward"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_small(tmp_path, env, settings)
