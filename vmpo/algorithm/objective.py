"""V-MPO (Song et al., 2020): the whole loss on one batch. Each branch is a departure from the paper."""

import torch
from torch import Tensor

from vmpo.algorithm import masked
from vmpo.algorithm.distributions import Distribution, Gaussian, Mixed
from vmpo.algorithm.interface import Loss, Settings, Steps, Target
from vmpo.algorithm.multipliers import Multipliers
from vmpo.algorithm.popart import PopArt
from vmpo.algorithm.returns import values_and_returns, vtrace_targets

_PULL = 0.05  # times the root of eps_eta, with which the spread of psi grows


class Objective:
    """The loss. Subclass it for `loss.objective`.

    Args:
        settings: The config's `loss` section.
        popart: The value head.
        multipliers: The temperature eta and the alphas, which the loss also trains.
    """

    def __init__(self, settings: Settings, popart: PopArt, multipliers: Multipliers) -> None:
        self.settings, self.popart, self.multipliers = settings, popart, multipliers

    def __call__(self, steps: Steps, policy: Distribution, features: Tensor, target: Target) -> Loss:
        """The loss on B unrolls of T steps. It also updates PopArt's statistics.

        Args:
            steps: The actions [T, B, A], and their rewards, flags and log-probabilities [T, B].
            policy: The policy that is being trained, over [T, B].
            features: The value head's inputs, [T, B, width], or [T + 1, B, width] with returns for each batch.
            target: The policy, values and returns [T, B] from the start of the round.
        """
        settings, popart, valid, task = self.settings, self.popart, steps.valid, steps.task
        eta, alpha, eps_alpha = self.multipliers()

        # Policy evaluation: the value function learns the returns, in PopArt's normalised units for each task.
        if settings.returns == "round":  # departure: worked out once a round, so `features` needs no extra row
            values, returns = target.values, target.returns
        else:
            values, returns = values_and_returns(steps, popart.value(features, task), target.log_ratio, settings)
        targets = vtrace_targets(values, returns, target.log_ratio) if settings.vtrace else returns  # departure
        popart.update(targets, valid, task)
        value_targets = popart.normalise(targets, task)
        errors = popart.normalised_value(features, task)[: len(valid)] - value_targets
        value_loss = settings.value_weight * 0.5 * masked.mean_square(errors, valid)
        advantages = ((returns - values) / popart.scale[task]).to(value_targets.dtype)

        # E-step: psi weighs the steps with the top advantages by exp(A / eta), and eta keeps its KL at eps_eta.
        top = masked.top(advantages, valid, settings.top_fraction)
        log_prior = torch.zeros_like(advantages)
        if settings.importance_weights:  # departure: a stale step counts for target / behaviour, up to 1 or e^2
            log_prior = target.log_ratio.clamp(max=2 if settings.lag_correction else 0)
        best = masked.largest(advantages, top)  # taken out, so that a tiny eta's gradient keeps its digits
        logits = masked.log_softmax(log_prior, top) + torch.where(top, advantages - best, 0) / eta
        psi = masked.softmax(logits.detach(), top)
        temperature_loss = (eta * (settings.eps_eta + logits.logsumexp((0, 1))) + best) * top.any()

        # M-step: the policy fits psi by weighted maximum likelihood, and each alpha keeps a KL below its eps_alpha.
        kl = masked.mean(policy.kl_from(target.policy), valid)
        trust_region_loss = (alpha * (eps_alpha - kl.detach()) + alpha.detach() * kl).sum()
        log_probs, weights = policy.log_prob(steps.action), psi
        if settings.centred:  # departure: the uniform weights only add a noisy estimate of the KL in `kl`
            weights = psi - masked.softmax(log_prior, valid)
        if settings.centred and settings.fade_negative:  # departure: a negative weight fades as its action gets rare
            ratio = (log_probs.detach() - (steps.log_prob + target.log_ratio)).clamp(max=2).exp()  # pi / pi_old
            weights = torch.where(weights < 0, weights * ratio, weights)
        if settings.lag_correction:  # departure: a weak pull towards the policy that sampled the stale steps
            weights = weights + _PULL * settings.eps_eta**0.5 * masked.softmax(torch.zeros_like(psi), valid)
        policy_loss = -masked.total(weights * log_probs, valid)

        terms = dict(policy=policy_loss, temperature=temperature_loss, trust_region=trust_region_loss, value=value_loss)
        if settings.entropy:  # departure
            terms["entropy"] = -settings.entropy * masked.mean(policy.entropy(), valid)
        if settings.bounds and isinstance(policy, Gaussian | Mixed):  # departure: out there, actions are all alike
            terms["bounds"] = settings.bounds * masked.mean((policy.mean.abs() - 1).relu().square().sum(-1), valid)
        return Loss(terms, advantages, value_targets, psi, kl, eta, alpha)
