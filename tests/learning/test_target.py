import torch

from support import as_batch, learner_for, pendulum, sampler_for, small_config, train_on
from vmpo.learning.target import freeze


def test_a_truncation_bootstraps_from_the_last_observation_and_no_reward_crosses():
    config = small_config("toy_envs:Counter", {"loss.gamma": 0.5, "popart.warm_start": False}, max_episode_steps=3)
    agent = learner_for(config).update.agent
    frozen = freeze(agent, as_batch(sampler_for(config).sample(0)[1]), config, part_size=3)
    assert not torch.allclose(frozen.values[3], frozen.values[4])
    torch.testing.assert_close(frozen.returns[2], 3 + 0.5 * frozen.values[3])


def test_the_kl_is_measured_from_the_target_policy_not_the_stale_one():
    config, unrolls = pendulum(settings={"learner.lr": 1e-9})
    learner = learner_for(config)
    learner.update.agent.policy_head.linear.bias.data += 1
    metrics = train_on(learner, unrolls).metrics
    assert metrics["sync/log_prob_gap"] > 1
    assert metrics["kl/mean"] < 1e-8


def test_the_target_policy_is_frozen_for_a_round_and_its_limits_hold():
    config, unrolls = pendulum(settings={"batch.epochs": 150, "loss.eps_mean": 1e-3, "learner.lr": 3e-3})
    assert 3e-4 < train_on(learner_for(config), unrolls).metrics["kl/mean"] < 1e-2
