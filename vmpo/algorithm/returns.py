"""Return targets."""

import torch
from torch import Tensor


def lambda_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, td_lambda: float
) -> Tensor:
    """Lambda-returns to the end of the unroll; `td_lambda` = 1 gives n-step returns. All are [T, ...].

    A truncated step bootstraps from `next_value` alone. A terminated one does not bootstrap,
    even if it is truncated too.
    """
    last = torch.ones_like(truncated[:1])
    trace = td_lambda * (~torch.cat([truncated[:-1], last])).to(reward.dtype)
    discount = gamma * (~terminated).to(reward.dtype)
    # G[t] = offset[t] + slope[t] G[t + span]. Substituting this into itself doubles the span,
    # so log2(T) passes replace a loop over time.
    offset = reward + discount * (1 - trace) * next_value
    slope = discount * trace
    span = 1
    while span < len(reward):
        offset = offset + slope * _ahead(offset, span)
        slope = slope * _ahead(slope, span)
        span *= 2
    return offset


def constant_value(reward: Tensor, terminated: Tensor, valid: Tensor, gamma: float) -> Tensor:
    """The one value for all states at which the real steps' TD errors sum to zero, or 0 if there is none."""
    leak = torch.where(valid, 1 - gamma * (~terminated).double(), 0).sum()
    return torch.where(leak > 0, torch.where(valid, reward.double(), 0).sum() / leak, 0)


def _ahead(values: Tensor, steps: int) -> Tensor:
    return torch.cat([values[steps:], torch.zeros_like(values[:steps])])
