import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from vmpo.algorithm.distributions import Categorical, Gaussian, Mixed, Ragged

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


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


@given(seeds, st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_ragged_choices_agree_with_torchs_one_by_one(seed, sizes):
    torch.manual_seed(seed)
    before, after = ([distributions.Categorical(logits=torch.randn(5, size)) for size in sizes] for _ in range(2))
    starts = torch.tensor([0, *sizes[:-1]]).cumsum(0).expand(5, -1)
    old, new = (Ragged(torch.cat([each.logits for each in parts], -1), starts) for parts in (before, after))
    action = torch.stack([each.sample() for each in after], -1)
    close(new.log_prob(action), sum(each.log_prob(taken) for each, taken in zip(after, action.T, strict=True)))
    close(new.entropy(), sum(each.entropy() for each in after))
    close(new.kl_from(old)[0], sum(map(distributions.kl_divergence, before, after)))
    close(new.most_likely(), torch.stack([each.mode for each in after], -1))


def test_ragged_samples_follow_their_distributions():
    chances = torch.tensor([0.2, 0.8, 0.6, 0.0, 0.4])
    policy = Ragged(chances.log().expand(20_000, 5), torch.tensor([0, 2]).expand(20_000, 2))
    first, second = policy.sample(torch.Generator().manual_seed(0)).T
    close(torch.cat([first.bincount(), second.bincount()]) / 20_000, chances, atol=0.02, rtol=0)


def test_samples_follow_their_distributions():
    generator, chances = torch.Generator().manual_seed(0), torch.tensor([0.7, 0.3, 0.0])
    drawn = Categorical(chances.log().expand(20_000, 1, 3)).sample(generator)
    close(drawn.flatten().bincount(minlength=3) / 20_000, chances, atol=0.02, rtol=0)
    drawn = Gaussian(torch.full((20_000, 1), 2.0), torch.full((20_000, 1), 0.5)).sample(generator)
    assert (drawn.mean(), drawn.std()) == pytest.approx((2.0, 0.5), abs=0.02)


def test_a_mixed_policy_is_the_product_of_its_parts():
    generator = torch.Generator().manual_seed(0)
    new, old = (
        Mixed(mean, std + 0.5, logits.view(5, 1, 2).log_softmax(-1), torch.zeros(5, 0))
        for mean, std, logits in torch.rand(2, 3, 5, 2, generator=generator)
    )
    (normal, choice), (old_normal, old_choice) = (
        (torch.distributions.Normal(each.mean, each.std), torch.distributions.Categorical(logits=each.log_probs[:, 0]))
        for each in (new, old)
    )
    action = new.sample(generator)
    assert torch.allclose(new.log_prob(action), normal.log_prob(action[:, :2]).sum(1) + choice.log_prob(action[:, 2]))
    assert torch.allclose(new.entropy(), normal.entropy().sum(1) + choice.entropy())
    assert torch.allclose(new.kl_from(old)[2], torch.distributions.kl_divergence(old_choice, choice), atol=1e-6)
    mean_only = torch.distributions.kl_divergence(old_normal, torch.distributions.Normal(new.mean, old.std)).sum(1)
    assert torch.allclose(new.kl_from(old)[0], mean_only, atol=1e-6)
