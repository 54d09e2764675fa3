"""The V-MPO loss (Song et al., 2020). N is a batch's rows, and `valid` marks its real steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from vmpo.algorithm.masked import masked_mean

_EXCLUDED = -1e30  # a logit of no weight. Unlike -inf, it leaves a batch with no real step finite
_MAX_LOG_RATIO = 2.0


class EStep(NamedTuple):
    weights: Tensor  # [N], without gradient, summing to 1
    temperature_loss: Tensor


def top_mask(advantages: Tensor, valid: Tensor, fraction: float) -> Tensor:
    """[N]: the max(1, floor(fraction x n)) of the n real steps with the largest advantage, ties or not."""
    if fraction == 1:
        return valid
    count = (valid.sum().double() * fraction + 1e-9).floor().clamp(min=1)
    order = torch.where(valid, advantages, -torch.inf).argsort(descending=True, stable=True)
    taken = torch.arange(len(order), device=order.device) < count
    return torch.zeros_like(valid).scatter(0, order, taken) & valid


def e_step(advantages: Tensor, top: Tensor, log_importance: Tensor, eta: Tensor, eps_eta: float) -> EStep:
    """Weigh the `top` steps by exp(advantage / eta). This half needs the whole batch. Inputs are [N]."""
    advantages = advantages.detach()
    best = torch.where(top, advantages, _EXCLUDED).max()
    prior = torch.where(top, log_importance.detach(), _EXCLUDED).log_softmax(0)
    # Measured from the best advantage, so that eta's gradient keeps its digits when eta is tiny.
    logits = prior + torch.where(top, advantages - best, 0) / eta
    loss = eta * (eps_eta + logits.logsumexp(0)) + best
    return EStep(logits.detach().softmax(0) * top, torch.where(top.any(), loss, 0))


def centred(weights: Tensor, valid: Tensor, log_importance: Tensor) -> Tensor:
    """[N]: the weights less each step's share of the batch.

    The part taken away is a noisy sample of the KL that the trust region already has exactly.
    """
    return weights - torch.where(valid, log_importance.detach(), _EXCLUDED).softmax(0) * valid


def fade_negative(weights: Tensor, log_ratio: Tensor) -> Tensor:
    """[N]: scale each negative weight by pi / pi_old, so that it lowers a probability and not its logarithm.

    A logarithm can fall for ever. Where the value is too high all of a state's weights are negative,
    and the policy would run from every action that it tried there, in no useful direction.
    """
    return torch.where(weights < 0, weights * log_ratio.detach().clamp(max=_MAX_LOG_RATIO).exp(), weights)


def policy_loss(weights: Tensor, log_probs: Tensor, valid: Tensor) -> Tensor:
    """The M-step's weighted likelihood. All are [N]."""
    return -(weights * torch.where(valid, log_probs, 0)).sum()


def mean_kls(kls: Tensor, valid: Tensor) -> Tensor:
    """Each trust region's KL over the real steps: [R, N] to [R]."""
    return torch.where(valid, kls, 0).sum(-1) / valid.sum().clamp(min=1)


def trust_region_loss(kl: Tensor, alpha: Tensor, eps: Tensor) -> Tensor:
    """alpha learns from the limit, and the policy from alpha. All are [R]."""
    return (alpha * (eps - kl.detach()) + alpha.detach() * kl).sum()


def value_loss(values: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """Half the squared error, in PopArt's normalised units. All are [N]."""
    return 0.5 * masked_mean(torch.where(valid, values - targets.detach(), 0).square(), valid)
