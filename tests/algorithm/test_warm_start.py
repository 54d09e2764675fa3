"""One test or more for each part of `popart.warm_start`."""

import copy

import pytest
import torch

from support import as_batch, learner_for, same_tensors, sampler_for, small_config, train_on
from vmpo.algorithm.interface import Steps
from vmpo.algorithm.warm_start import WarmPopArt, start_level

ONE_TASK = torch.zeros(1, 3, dtype=torch.long)


def warm_head(*batches):
    head = WarmPopArt(2, 1e-3, 1e-8, 1e12)
    for target, real in batches:
        head.update(torch.tensor([[target]]), torch.tensor([[real]]), ONE_TASK[:, :1])
    return head


def paying(reward, ends=False):
    """Two real steps, and one that is not."""
    rewards, valid = torch.tensor([[reward, reward, 99.0]]), torch.tensor([[True, True, False]])
    return Steps(None, None, rewards, torch.full((1, 3), ends), valid, ONE_TASK)


@pytest.mark.parametrize(("gamma", "ends", "value"), [(0.9, False, 20.0), (0.9, True, 2.0), (1.0, False, 0.0)])
def test_level_start_gives_every_state_the_fixed_point(gamma, ends, value):
    start_level(head := warm_head(), paying(2.0, ends), gamma)
    assert head.value(torch.randn(1, 3, 2), ONE_TASK)[0].tolist() == pytest.approx([value] * 3)


def test_level_start_gives_each_task_its_own_level():
    head, steps = WarmPopArt(2, 1e-3, 1e-8, 1e12, 3), paying(2.0)
    start_level(head, steps._replace(reward=torch.tensor([[2.0, -300, 99]]), task=torch.tensor([[2, 0, 1]])), 0.9)
    assert head.mean.tolist() == pytest.approx([-3000, 0, 20])


def test_simple_average_of_the_batches_so_far():
    head = warm_head((1e3, True), (5.0, False), (1e3 + 2, True))
    assert (head.mean.item(), head.scale.item()) == pytest.approx((1e3 + 1, 1.0), abs=1e-3)


def test_relative_floor_under_targets_that_never_vary():
    assert warm_head((-500.0, True), (-500.0, True)).scale.item() == pytest.approx(0.05)


def test_fresh_head_jumps_to_its_first_targets_and_then_keeps_its_outputs():
    for head in (warm_head((1e3, True)), warm_head((1e3, True), (2e3, True))):
        assert head.value(torch.randn(1, 1, 2), ONE_TASK[:, :1]).item() == pytest.approx(1e3)


def flat_and_surprising(settings=None):
    config = small_config("toy_envs:Constant", settings)
    flat = sampler_for(config).sample(0)[1]
    surprising = copy.deepcopy(flat)
    surprising.reward[3] += flat.action[3].reshape(-1) > 0
    return config, flat, surprising


def test_updates_are_skipped_until_a_reward_differs_and_log_the_same_metrics():
    config, flat, surprising = flat_and_surprising()
    learner = learner_for(config)
    before = copy.deepcopy(learner.update.agent.policy_head.state_dict())
    for _ in range(5):
        skipped = train_on(learner, flat).metrics
        assert skipped["popart/mean"] == pytest.approx(200)
        assert skipped["learner/lr"] == 0
        assert skipped["loss/policy"] == skipped["loss/value"] == skipped["kl/categorical"] == 0
    assert same_tensors(before, learner.update.agent.policy_head.state_dict())
    working = train_on(learner, surprising).metrics
    assert not same_tensors(before, learner.update.agent.policy_head.state_dict())
    assert working.keys() == skipped.keys()
    assert working["learner/lr"] == pytest.approx(config.learner.lr)


def test_skipped_updates_use_up_no_warm_up():
    config, flat, surprising = flat_and_surprising({"policy.input": "layernorm"})  # which keeps no statistics
    waited, fresh = learner_for(config), learner_for(config)
    start_level(fresh.update.agent.value_head, as_batch(flat).steps, config.loss.gamma)
    fresh.version = 30  # so that it shuffles alike
    for _ in range(30):
        train_on(waited, flat)
    assert train_on(waited, surprising).metrics == train_on(fresh, surprising).metrics
    assert same_tensors(waited.state(), fresh.state())


@pytest.mark.parametrize("rounds_before", [0, 3])
def test_a_first_success_brings_an_update_even_with_no_discount(rounds_before):
    config, nothing, _ = flat_and_surprising({"loss.gamma": 1})
    nothing.reward[:] = 0
    success, learner = copy.deepcopy(nothing), learner_for(config)
    success.reward[-1, 0], success.terminated[-1, 0] = 1, True
    rates = [train_on(learner, each).metrics["learner/lr"] for each in [*[nothing] * rounds_before, success]]
    assert rates == pytest.approx([0] * rounds_before + [config.learner.lr])
