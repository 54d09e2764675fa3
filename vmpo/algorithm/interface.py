"""What the objective is given, and what it gives back. A batch is B unrolls of T steps, with R trust regions."""

from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from vmpo.algorithm.distributions import Distribution


class Settings(Protocol):
    """The keys under `loss` that the objective reads."""

    gamma: float
    td_lambda: float
    returns: Literal["round", "batch"]
    vtrace: bool
    value_weight: float
    entropy: float
    bounds: float
    top_fraction: float
    eps_eta: float
    importance_weights: bool
    lag_correction: bool
    centred: bool
    fade_negative: bool


class Steps(NamedTuple):
    """What was done, and what came of it."""

    action: Tensor  # [T, B, A]
    log_prob: Tensor  # [T, B] under the behaviour policy, which sampled it
    reward: Tensor  # [T, B]
    terminated: Tensor  # [T, B]
    valid: Tensor  # [T, B] a real step
    task: Tensor  # [1, B] each unroll's place in `env.tasks`, or 0


class Target(NamedTuple):
    """What the networks said when the round began. This is all there is of the target policy, pi_old."""

    policy: Distribution  # over [T, B]
    log_ratio: Tensor  # [T, B] target over behaviour
    values: Tensor  # [T, B] in the reward's units. These two have no rows if nothing will read them
    returns: Tensor  # [T, B]


class Loss(NamedTuple):
    """The terms to add up, and what the metrics are made from."""

    terms: dict[str, Tensor]  # each is logged as loss/NAME
    advantages: Tensor  # [T, B] in PopArt's normalised units
    value_targets: Tensor  # [T, B] likewise
    psi: Tensor  # [T, B] the E-step's weights, which sum to 1
    kl: Tensor  # [R]
    eta: Tensor  # []
    alpha: Tensor  # [R]

    def total(self) -> Tensor:
        return torch.stack(list(self.terms.values())).sum()
