"""Losses and networks as a researcher would write them, with and without mistakes."""

from torch import nn

import vmpo
from vmpo.algorithm import masked


class Leftward(vmpo.Objective):
    def __call__(self, steps, policy, features, target):
        loss = super().__call__(steps, policy, features, target)
        loss.terms["left"] = -10 * masked.mean(policy.log_probs[..., 0, 0], steps.valid)
        return loss


class NoCritic(vmpo.Objective):
    def __call__(self, *given):
        loss = super().__call__(*given)
        del loss.terms["value"]
        return loss


class Unreduced(vmpo.Objective):
    def __call__(self, steps, policy, features, target):
        loss = super().__call__(steps, policy, features, target)
        loss.terms["spread"] = policy.entropy()
        return loss


class Forgetful(vmpo.Objective):
    def __call__(self, *given):
        super().__call__(*given)


class Learning(vmpo.Objective):
    def __init__(self, *given):
        super().__init__(*given)
        self.probe = nn.Linear(2, 1)
