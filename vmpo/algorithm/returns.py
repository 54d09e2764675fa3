"""Return targets."""

import torch
from torch import Tensor

from vmpo.algorithm.interface import Settings, Steps


def values_and_returns(steps: Steps, values: Tensor, log_ratio: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Each step's value and lambda-return, both [T, B].

    Args:
        steps: The rewards and flags, each [T, B].
        values: The value of every row, [T + 1, B], in the reward's units.
        log_ratio: log(target policy / behaviour policy) of each action, [T, B]. Only V-trace reads it.
        settings: For `gamma`, `td_lambda` and `vtrace`.
    """
    # A time limit, an early cut and a fault all bootstrap from the next row, which is not a real step.
    truncated = ~_ahead(steps.valid, 1)
    td_lambda = settings.td_lambda * (_ahead(_rho(log_ratio), 1) if settings.vtrace else 1)
    reward = steps.reward.double()
    return values[:-1], lambda_returns(reward, values[1:], steps.terminated, truncated, settings.gamma, td_lambda)


def vtrace_targets(values: Tensor, returns: Tensor, log_ratio: Tensor) -> Tensor:
    """V-trace's v_s (Espeholt et al., 2018), with both of its bounds at 1: the value function's targets, [T, B].

    Args:
        values: Each step's value, [T, B].
        returns: Each step's return, [T, B], which is already corrected for the actions that came after its own.
        log_ratio: log(target policy / behaviour policy) of the step's own action, [T, B].
    """
    return values.lerp(returns, _rho(log_ratio))


def lambda_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, td_lambda: float | Tensor
) -> Tensor:
    """Lambda-returns to the end of the unroll, [T, ...].

    Args:
        reward: Each step's reward, [T, ...].
        next_value: The value of the observation that each step leads to, [T, ...].
        terminated: The steps that do not bootstrap, even if they are truncated too, [T, ...].
        truncated: The steps that bootstrap from `next_value` alone, [T, ...].
        gamma: The discount.
        td_lambda: One number, or one for each step [T, ...]. 1 gives n-step returns.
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
