"""Losses and networks as a researcher would write them, with and without mistakes."""

from types import SimpleNamespace

import torch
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


class Choosy(vmpo.Objective):
    def __call__(self, steps, *given):
        loss = super().__call__(steps, *given)
        if steps.reward.sum() > 0:
            del loss.terms["value"]
        return loss


class Forgetful(vmpo.Objective):
    def __call__(self, *given):
        super().__call__(*given)


class Learning(vmpo.Objective):
    def __init__(self, *given):
        super().__init__(*given)
        self.probe = {"layers": [nn.Linear(2, 1)]}


class Holding(vmpo.Objective):
    """It keeps constants in each of the usual ways."""

    OF_THE_CLASS = torch.ones(2)

    def __init__(self, *given):
        super().__init__(*given)
        self.bare, self.nested = torch.ones(2), {"pair": (torch.ones(2), "text")}
        self.teachers = [nn.Linear(2, 2).requires_grad_(False)]
        self.prior = torch.distributions.Normal(torch.zeros(2), torch.ones(2))
        self.helper, self.calls = SimpleNamespace(weights=torch.ones(2), owner=self), CALLS

    def __call__(self, steps, policy, features, target):
        loss = super().__call__(steps, policy, features, target)
        weights = self.OF_THE_CLASS * self.bare * self.nested["pair"][0] * self.helper.weights * self.prior.scale
        loss.terms["held"] = (weights * self.teachers[0](features[..., :2])).mean()
        return loss


def _arrays(observation):
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [array for part in parts for array in _arrays(part)]
    return [observation.reshape(observation.shape[0], -1).float()]


class Flat(nn.Module):
    """Two trained layers around a frozen one with a settled batch norm, and one that is never used."""

    def __init__(self, space, width=8, extra=""):
        super().__init__()
        self.space, self.first = space, nn.LazyLinear(width)
        self.frozen = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width)).eval().requires_grad_(False)
        self.trained, self.unused = nn.Linear(width, width), nn.Linear(1, 1)
        self.extra = {"": nn.Identity(), "dropout": nn.Dropout(), "norm": nn.BatchNorm1d(width), "flat": nn.Flatten(0)}[
            extra
        ]

    def forward(self, observation):
        return self.extra(self.trained(self.frozen(self.first(torch.cat(_arrays(observation), 1) / 255)).tanh()))


CALLS = []


def not_a_module(*given):
    CALLS.append(given)


class Direction(nn.Linear):
    """It is not defined at 0."""

    def __init__(self, space):
        super().__init__(space.shape[0], 4)

    def forward(self, observation):
        return super().forward(observation / observation.norm(dim=-1, keepdim=True))
