"""PopArt (van Hasselt et al., 2016; Hessel et al., 2019): a value head that learns normalised targets, by task."""

import torch
from torch import Tensor, nn

from vmpo.algorithm import masked


class PopArt(nn.Linear):
    """Its statistics are [K], and float64, because a variance is a small difference of large squares.

    Args:
        width: How many features it reads.
        step: How far the statistics move with each batch, from 0 to 1.
        min_scale, max_scale: The bounds of the scale.
        tasks: K. Each task has its own output. The methods' `task` [1, B] says which task each unroll has.
    """

    mean: Tensor
    second_moment: Tensor
    scale: Tensor
    updates: Tensor

    def __init__(self, width: int, step: float, min_scale: float, max_scale: float, tasks: int = 1) -> None:
        super().__init__(width, tasks)
        self.step, self.min_scale, self.max_scale = step, min_scale, max_scale
        for name, value in {"mean": 0.0, "second_moment": 1.0, "scale": 1.0, "updates": 0.0}.items():
            self.register_buffer(name, torch.full((tasks,), value, dtype=torch.float64))

    def normalised_value(self, features: Tensor, task: Tensor) -> Tensor:
        """The values [T, B] of `features` [T, B, width], in normalised units."""
        return self(features).gather(-1, task.expand(len(features), -1).unsqueeze(-1)).squeeze(-1)

    @torch.no_grad()
    def value(self, features: Tensor, task: Tensor) -> Tensor:
        """The values [T, B] of `features` [T, B, width], in the reward's units, as float64 without gradient."""
        return self.normalised_value(features, task).double() * self.scale[task] + self.mean[task]

    def normalise(self, targets: Tensor, task: Tensor) -> Tensor:
        """`targets` [T, B] from the reward's units to normalised ones."""
        return ((targets - self.mean[task]) / self.scale[task]).to(self.weight.dtype)

    @torch.no_grad()
    def update(self, targets: Tensor, valid: Tensor, task: Tensor) -> None:
        """Move the statistics towards the `targets` [T, B] that `valid` [T, B] marks, while `value` stays the same."""
        targets, valid = targets.double(), self.by_task(valid, task)
        moves = valid.flatten(1).any(1)
        self.updates.add_(moves)
        step = moves.double() * self._step_size()
        mean = self.mean.lerp(masked.mean(targets, valid), step)
        second_moment = self.second_moment.lerp(masked.mean_square(targets, valid), step)
        scale = torch.where(moves, self._scale_of(mean, second_moment), self.scale)

        gain, shift = self._correction(mean, scale)
        self.weight.copy_(self.weight * gain.unsqueeze(-1))
        self.bias.copy_(self.bias.double() * gain + shift)
        self.mean.copy_(mean)
        self.second_moment.copy_(second_moment)
        self.scale.copy_(scale)

    def by_task(self, valid: Tensor, task: Tensor) -> Tensor:
        """Split `valid` [T, B] into each task's own steps, [K, T, B]."""
        return valid & (task == torch.arange(self.out_features, device=task.device).view(-1, 1, 1))

    def _step_size(self) -> Tensor | float:
        return self.step

    def _scale_of(self, mean: Tensor, second_moment: Tensor) -> Tensor:
        return (second_moment - mean.square()).clamp(min=0).sqrt().clamp(self.min_scale, self.max_scale)

    def _correction(self, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The gain and shift of the head that keep its outputs under these new statistics."""
        return self.scale / scale, (self.mean - mean) / scale
