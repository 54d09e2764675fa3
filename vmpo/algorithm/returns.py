"""Return targets."""

import torch
from torch import Tensor

from vmpo.algorithm.interface import Settings, Steps


def values_and_returns(steps: Steps, values: Tensor, log_ratio: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Each step's value and return, [T, B], from the values of all T + 1 rows. `log_ratio` is the target's."""
    # A time limit, an early cut and a fault all leave the next row masked, and bootstrap from it.
    truncated = ~_ahead(steps.valid, 1)
    td_lambda = settings.td_lambda * (_ahead(_rho(log_ratio), 1) if settings.vtrace else 1)
    reward = steps.reward.double()
    return values[:-1], lambda_returns(reward, values[1:], steps.terminated, truncated, settings.gamma, td_lambda)


def vtrace_targets(values: Tensor, returns: Tensor, log_ratio: Tensor) -> Tensor:
    """V-trace's v_s (Espeholt et al., 2018), with both of its bounds at 1. All are [T, B].

    `returns` has had its trace cut by each later step's rho. It values the step's own action, as an advantage must.
    A state's value is also corrected for that action.
    """
    return values.lerp(returns, _rho(log_ratio))


def lambda_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, td_lambda: float | Tensor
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


def _rho(log_ratio: Tensor) -> Tensor:
    return log_ratio.double().clamp(max=0).exp()


def _ahead(values: Tensor, steps: int) -> Tensor:
    return torch.cat([values[steps:], torch.zeros_like(values[:steps])])
