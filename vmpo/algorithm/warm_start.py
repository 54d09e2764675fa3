"""The five parts of `popart.warm_start`, none of which is in the paper. Three change PopArt; the learner calls two."""

import torch
from torch import Tensor, nn

from vmpo.algorithm import masked
from vmpo.algorithm.interface import Steps, Target
from vmpo.algorithm.popart import PopArt

_LEAST_RELATIVE_SCALE = 1e-4


class WarmPopArt(PopArt):
    """A value head that suits rewards of any size from its first round."""

    def __init__(self, width: int, step: float, min_scale: float, max_scale: float, tasks: int = 1) -> None:
        super().__init__(width, step, min_scale, max_scale, tasks)
        nn.init.zeros_(self.weight)  # for `start_level`
        nn.init.zeros_(self.bias)

    def _step_size(self) -> Tensor:
        """Simple average: the statistics are the mean of all batches so far, until 1 / updates falls below the step."""
        return self.updates.clamp(min=1).reciprocal().clamp(min=self.step)

    def _scale_of(self, mean: Tensor, second_moment: Tensor) -> Tensor:
        """Relative floor: without it, targets that never vary would have their rounding errors magnified."""
        scale = super()._scale_of(mean, second_moment)
        return scale.maximum(_LEAST_RELATIVE_SCALE * mean.abs()).clamp(max=self.max_scale)

    def _correction(self, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """Fresh head: the first update does not keep the outputs, which may lie thousands of scales away."""
        gain, shift = super()._correction(mean, scale)
        untrained = self.updates <= 1
        return torch.where(untrained, 1, gain), torch.where(untrained, 0, shift)


def start_level(popart: PopArt, steps: Steps, gamma: float) -> None:
    """Level start: set each task's values to the constant at which the TD errors of `steps` [T, B] sum to zero.

    Random initial values would drown small rewards, and on the way from 0 they would pick up false patterns.
    """
    reward, leaks = steps.reward.double(), 1 - gamma * (~steps.terminated).double()
    valid = popart.by_task(steps.valid, steps.task)
    leak = masked.total(leaks, valid)
    level = torch.where(leak > 0, masked.total(reward, valid) / leak, 0)
    # With no discount and a prize only at the goal, the level would foresee every success, and no update would come.
    td_errors = reward - leaks * level[steps.task]
    hides_the_rewards = masked.mean_square(td_errors, valid) < 1e-12 * masked.variance(reward, valid)
    level = torch.where(hides_the_rewards, 0, level)
    popart.mean.copy_(torch.where(popart.updates > 0, popart.mean, level))  # run.init_from brings trained values


def returns_were_foreseen(steps: Steps, target: Target) -> bool:
    """Skipped updates: whether each real step's return [T, B] equals its value, as before a task's first success.

    Adam and the temperature would magnify such a round's rounding errors until the policy stopped exploring.
    """
    foreseen = torch.isclose(target.returns, target.values, rtol=1e-9, atol=0)
    return bool((foreseen | ~steps.valid).all())
