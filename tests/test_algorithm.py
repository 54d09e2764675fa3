import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from vmpo.algorithm import loss
from vmpo.algorithm.adam import Adam
from vmpo.algorithm.distributions import Categorical, Gaussian
from vmpo.algorithm.multipliers import Multipliers
from vmpo.algorithm.popart import PopArt
from vmpo.algorithm.returns import constant_value, lambda_returns
from vmpo.networks.dense import Dense
from vmpo.networks.inputs import RunningStatistics

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


@given(seeds, st.integers(1, 70), st.floats(0, 1), st.floats(0, 1))
def test_returns_equal_a_loop_over_time(seed, length, gamma, td_lambda):
    torch.manual_seed(seed)
    reward, value = torch.randn(2, length, 3, dtype=torch.float64)
    terminated, truncated = torch.rand(2, length, 3) < 0.1
    expected, following = torch.zeros_like(reward), value[-1]
    for t in reversed(range(length)):
        following = torch.where(truncated[t], value[t], (1 - td_lambda) * value[t] + td_lambda * following)
        following = expected[t] = reward[t] + gamma * following * ~terminated[t]
    close(lambda_returns(reward, value, terminated, truncated, gamma, td_lambda), expected)


def test_terminated_and_truncated_at_once_does_not_bootstrap():
    both = torch.tensor([True, False])
    assert lambda_returns(torch.tensor([1.0, 500.0]), torch.tensor([70.0, 0.0]), both, both, 0.9, 1.0)[0] == 1


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=40), st.integers(1, 100))
def test_top_set_has_its_exact_size_despite_ties_and_masks(rows, percent):
    advantages, valid = (torch.tensor(column) for column in zip(*rows, strict=True))
    top, real = loss.top_mask(advantages.float(), valid, percent / 100), int(valid.sum())
    assert top.sum() == min(real, max(1, real * percent // 100))
    assert not (top & ~valid).any()
    if (rest := valid & ~top).any():
        assert advantages[top].min() >= advantages[rest].max()


def test_no_gradient_flows_through_advantages_or_weights():
    advantages, eta = torch.randn(8, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    step = loss.e_step(advantages, torch.ones(8, dtype=torch.bool), torch.zeros(8), eta, 0.01)
    step.temperature_loss.backward()
    assert advantages.grad is None and not step.weights.requires_grad and eta.grad is not None


@pytest.mark.parametrize("eta", [1e-8, 1.0])
def test_equal_advantages_get_equal_weights_and_cool_the_temperature(eta):
    eta, top = torch.tensor(eta, requires_grad=True), torch.arange(8) < 4
    step = loss.e_step(torch.full((8,), 300.0), top, torch.zeros(8), eta, 0.01)
    step.temperature_loss.backward()
    close(step.weights, top / 4)
    close(eta.grad, torch.tensor(0.01))


def test_centred_weights_subtract_each_steps_share_of_the_importance():
    valid, importance = torch.tensor([True, True, True, False]), torch.tensor([1.0, 0.5, 0.5, 1.0])
    close(loss.centred(torch.tensor([1.0, 0, 0, 0]), valid, importance.log()), torch.tensor([0.5, -0.25, -0.25, 0]))


def test_a_faded_negative_weight_has_the_gradient_of_the_probability_ratio():
    weights, log_ratio = torch.tensor([0.5, -0.2, -0.3]), torch.tensor([-1.0, -3.0, 0.5], requires_grad=True)
    loss.policy_loss(loss.fade_negative(weights, log_ratio), log_ratio, torch.ones(3, dtype=torch.bool)).backward()
    close(log_ratio.grad, torch.tensor([-0.5, 0.2 * math.exp(-3), 0.3 * math.exp(0.5)]))


@pytest.mark.parametrize(("gamma", "ends", "value"), [(0.9, False, 20.0), (0.9, True, 2.0), (1.0, False, 0.0)])
def test_the_constant_value_is_the_fixed_point(gamma, ends, value):
    reward, valid = torch.tensor([2.0, 2.0, 99.0]), torch.tensor([True, True, False])
    assert constant_value(reward, torch.full((3,), ends), valid, gamma) == pytest.approx(value)


def test_a_logarithms_gradient_does_not_shrink_with_its_multiplier():
    multipliers = Multipliers([1e-4, 10.0], [1e-8, 1e-8], 50.0, logarithmic=True)
    sum(each.sum() for each in multipliers()).backward()
    assert multipliers.stored.grad.tolist() == [1, 1]


@given(seeds)
def test_each_gaussian_kl_is_the_true_kl_with_the_other_part_held(seed):
    torch.manual_seed(seed)
    old, new = (Gaussian(torch.randn(5, 3), torch.rand(5, 3) + 0.1) for _ in range(2))
    before = distributions.Normal(*old)
    moved = distributions.Normal(new.mean, old.std), distributions.Normal(old.mean, new.std)
    close(new.kl_from(old), torch.stack([distributions.kl_divergence(before, each).sum(-1) for each in moved]))


@given(seeds)
def test_categorical_agrees_with_torch(seed):
    torch.manual_seed(seed)
    old, new = (Categorical(torch.randn(5, 2, 4).log_softmax(-1)) for _ in range(2))
    before, after = (distributions.Categorical(logits=each.log_probs) for each in (old, new))
    action = after.sample()
    close(new.log_prob(action), after.log_prob(action).sum(-1))
    close(new.entropy(), after.entropy().sum(-1))
    close(new.kl_from(old)[0], distributions.kl_divergence(before, after).sum(-1))


def test_samples_follow_their_distributions():
    generator, chances = torch.Generator().manual_seed(0), torch.tensor([0.7, 0.3, 0.0])
    drawn = Categorical(chances.log().expand(20_000, 1, 3)).sample(generator)
    close(drawn.flatten().bincount(minlength=3) / 20_000, chances, atol=0.02, rtol=0)
    drawn = Gaussian(torch.full((20_000, 1), 2.0), torch.full((20_000, 1), 0.5)).sample(generator)
    assert (drawn.mean(), drawn.std()) == pytest.approx((2.0, 0.5), abs=0.02)


@given(seeds, st.integers(1, 300))
def test_popart_keeps_its_values_at_any_width(seed, width):
    torch.manual_seed(seed)
    head, features = PopArt(width, 0.3, 1e-2, 1e6, warm_start=False).double(), torch.randn(9, width).double()
    before = head.value(features)
    head.update(100 + 30 * torch.randn(9), torch.arange(9) < 6)
    assert head.mean > 10
    close(head.value(features), before)


def test_popart_warm_start_averages_the_batches_so_far():
    head = PopArt(2, 1e-3, 1e-8, 1e12, warm_start=True)
    for target, real in ((1e3, True), (5.0, False), (1e3 + 2, True)):
        head.update(torch.tensor([target]), torch.tensor([real]))
    assert (head.mean.item(), head.scale.item()) == pytest.approx((1e3 + 1, 1.0), abs=1e-3)


@pytest.mark.parametrize("max_norm", [0.0, 0.5])
def test_adam_equals_torchs(max_norm):
    torch.manual_seed(0)
    ours = [torch.randn(3, 2), torch.randn(4)]
    theirs = [each.clone().requires_grad_() for each in ours]
    adam, reference = Adam(ours, 0.01, max_norm), torch.optim.Adam(theirs, 0.01)
    for _ in range(30):
        for each in theirs:
            each.grad = torch.randn_like(each) * torch.rand(())
        adam.step(ours, [each.grad for each in theirs])
        torch.nn.utils.clip_grad_norm_(theirs, max_norm or torch.inf)
        reference.step()
    close(ours, theirs)


@pytest.mark.parametrize("logarithmic", [False, True])
def test_multipliers_are_held_between_their_bounds(logarithmic):
    multipliers = Multipliers([2.0, 0.5], [0.1, 0.01], 50.0, logarithmic)
    close(multipliers(), (torch.tensor(2.0), torch.tensor([0.5])))
    multipliers.stored.data += torch.tensor([-99.0, 99.0])
    multipliers.project()
    close(multipliers(), (torch.tensor(0.1), torch.tensor([50.0])))


@given(seeds)
def test_running_statistics_equal_those_of_all_real_rows(seed):
    torch.manual_seed(seed)
    values, valid = 1e4 + torch.randn(40, 3), torch.rand(40) < 0.7
    statistics = RunningStatistics(3, 1e-12)
    for part in torch.arange(40).split([1, 9, 30]):
        statistics.update(values[part], valid[part])
    real = values[valid].double()
    assert statistics.count == len(real)
    close((statistics.mean, statistics.variance), (real.mean(0), real.var(0, correction=0)))


def test_tanh_is_tanh():
    layer = Dense([1, 1], "tanh")
    layer.load_state_dict({"0.weight": torch.ones(1, 1), "0.bias": torch.zeros(1)})
    values = torch.linspace(-30, 30, 1001)[:, None].requires_grad_()
    close(layer(values), values.tanh())
    close(torch.autograd.grad(layer(values).sum(), values), torch.autograd.grad(values.tanh().sum(), values))
