"""The departures, and where gradients must not flow. test_oracle.py has the paper's loss."""

import math

import pytest
import torch

from given_policy import loss_of
from vmpo.algorithm.distributions import Categorical, Gaussian

close = torch.testing.assert_close
CENTRED = {"loss.centred": True, "loss.fade_negative": False, "loss.top_fraction": 0.01}  # psi is all on one step


def policy_weights(settings, advantages, log_probs, **rows):
    """What each step's log-probability is multiplied by."""
    log_probs = torch.tensor(log_probs, requires_grad=True)
    loss = loss_of(settings, torch.tensor(advantages), torch.tensor(1.0), log_probs, **rows)
    return -torch.autograd.grad(loss.total(), log_probs)[0]


def test_each_term_trains_only_its_own_part():
    torch.manual_seed(0)
    parts = {"eta": torch.tensor(0.5), "log_probs": torch.randn(8), "kls": torch.rand(1, 8)}
    parts |= {"alpha": torch.ones(1), "features": torch.randn(8)}
    loss = loss_of({}, torch.randn(8), **{name: part.requires_grad_() for name, part in parts.items()})

    def reached(term):
        gradients = torch.autograd.grad(term, list(parts.values()), retain_graph=True, allow_unused=True)
        return {name for name, gradient in zip(parts, gradients, strict=True) if gradient is not None}

    assert {name: reached(term) for name, term in loss.terms.items()} == {
        "policy": {"log_probs"},
        "temperature": {"eta"},
        "trust_region": {"kls", "alpha"},
        "value": {"features"},
    }
    assert not loss.advantages.requires_grad
    assert not loss.psi.requires_grad


def test_the_value_loss_is_half_the_real_steps_squared_error_times_its_weight():
    returns, values, valid = torch.tensor([1.0, 5, 9]), torch.tensor([2.0, 2, 2]), torch.tensor([True, True, False])
    loss = loss_of({"loss.value_weight": 3}, returns, torch.tensor(1.0), features=values, valid=valid)
    assert loss.terms["value"].item() == 7.5
    assert loss.advantages[0, :2].tolist() == [-1, 3]


@pytest.mark.parametrize("returns", ["round", "batch"])
def test_vtrace_corrects_a_steps_value_target_but_not_its_advantage(returns):
    settings, ratios = {"loss.vtrace": True, "loss.returns": returns}, torch.tensor([0.25, 1, 3])
    loss = loss_of(settings, torch.full((3,), 8.0).double(), torch.tensor(1.0), log_ratio=ratios.log())
    assert loss.value_targets[0].tolist() == pytest.approx([2, 8, 8])
    assert loss.advantages[0].tolist() == [8, 8, 8]


@pytest.mark.parametrize("eta", [1e-8, 1.0])
def test_equal_advantages_get_equal_weights_and_cool_the_temperature(eta):
    eta = torch.tensor(eta, requires_grad=True)
    loss = loss_of({}, torch.full((8,), 300.0), eta)
    loss.total().backward()
    close(loss.psi[0], (torch.arange(8) < 4) / 4)
    close(eta.grad, torch.tensor(0.01))


def test_centred_weights_subtract_each_steps_share_of_the_importance():
    rows = {"valid": torch.tensor([True, True, True, False]), "log_ratio": torch.tensor([1.0, 0.5, 0.5, 1.0]).log()}
    weights = policy_weights(CENTRED | {"loss.importance_weights": True}, [1.0, 0, 0, 9], [0.0] * 4, **rows)
    close(weights, torch.tensor([0.5, -0.25, -0.25, 0]))


def test_lag_correction_lets_a_step_count_for_up_to_e_squared_and_adds_a_pull_to_every_real_step():
    rows = {"valid": torch.tensor([True, True, True, False]), "log_ratio": torch.tensor([0.0, 1, 5, 0])}
    settings = CENTRED | {"loss.importance_weights": True, "loss.lag_correction": True, "loss.eps_eta": 0.04}
    weights = policy_weights(settings, [1.0, 0, 0, 9], [0.0] * 4, **rows)
    shares = torch.tensor([0.0, 1, 2]).softmax(0)
    close(weights, torch.tensor([*(torch.tensor([1, 0, 0]) - shares + 0.01 / 3), 0]))


def test_a_negative_weight_fades_with_the_probability_ratio_up_to_a_cap():
    log_probs, log_ratio = [-1.0, -2, 0.5, 7], torch.tensor([0.0, 1, 0, 0])
    weights = policy_weights(CENTRED | {"loss.fade_negative": True}, [1.0, 0, 0, 0], log_probs, log_ratio=log_ratio)
    close(weights, torch.tensor([3, -math.exp(-3), -math.exp(0.5), -math.exp(2)]) / 4)


def test_only_a_real_steps_mean_beyond_the_bounds_is_pulled_back():
    mean = torch.tensor([[[0.9, -3.0], [1.5, -1.0], [9.0, 9.0]]], requires_grad=True)
    common = {"advantages": torch.zeros(3), "eta": torch.tensor(1.0), "valid": torch.tensor([True, True, False])}
    gaussian, choices = Gaussian(mean, torch.ones_like(mean)), Categorical(mean[..., None, :].log_softmax(-1))
    term = loss_of({"loss.bounds": 0.1}, given=gaussian, **common).terms["bounds"]
    close(torch.autograd.grad(term, mean)[0], torch.tensor([[[0, -0.2], [0.05, 0], [0, 0]]]))
    assert "bounds" not in loss_of({"loss.bounds": 0.1}, given=choices, **common).terms
    assert "bounds" not in loss_of({}, given=gaussian, **common).terms
