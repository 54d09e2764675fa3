"""The objective, called as the learner calls it, on a policy and advantages that a test dictates."""

from types import SimpleNamespace

import torch

import vmpo
from vmpo.algorithm.interface import Steps, Target
from vmpo.algorithm.objective import Objective
from vmpo.algorithm.popart import PopArt


def loss_of(settings, advantages, eta, log_probs=None, *, kls=None, alpha=None, eps_alpha=None, given=None, **rows):
    """The `ant` preset's loss, but for `settings`, on N unrolls of one step.

    `advantages`, `log_probs` and the `rows` (valid, log_ratio, features) are [N], and `kls` is [R, N].
    A distribution that is `given` is both the policy and the target, and has taken its most likely actions.
    """
    zeros = torch.zeros_like(advantages)[None]
    rows = {"valid": zeros == 0, "log_ratio": zeros, "features": zeros} | {key: row[None] for key, row in rows.items()}
    # A value is its one feature, by default 0, and the scale stays 1. So a last step's reward is its advantage.
    popart = PopArt(1, step=0.0, min_scale=1.0, max_scale=1.0)
    popart.weight.data, popart.bias.data = advantages.new_ones(1, 1), advantages.new_zeros(1)
    steps = Steps(None, zeros, advantages[None].detach(), zeros == 0, rows["valid"], zeros.long())
    target = Target(None, rows["log_ratio"], zeros, steps.reward)
    policy = SimpleNamespace(
        log_prob=lambda _: zeros if log_probs is None else log_probs[None],
        entropy=lambda: zeros,
        kl_from=lambda _: zeros[None] if kls is None else kls[:, None],
    )
    if given is not None:
        policy, steps, target = given, steps._replace(action=given.most_likely()), target._replace(policy=given)
    multipliers = (eta, *(torch.zeros(1) if each is None else each for each in (alpha, eps_alpha)))
    objective = Objective(vmpo.load_config("ant", settings).loss, popart, lambda: multipliers)
    return objective(steps, policy, torch.cat([rows["features"], zeros])[..., None], target)
