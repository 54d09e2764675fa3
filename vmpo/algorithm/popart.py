"""PopArt (van Hasselt et al., 2016): a value head that learns normalised targets."""

import torch
from torch import Tensor, nn

from vmpo.algorithm import masked


class PopArt(nn.Linear):
    """Its statistics are float64, because a variance is a small difference of large squares."""

    mean: Tensor
    second_moment: Tensor
    scale: Tensor
    updates: Tensor

    def __init__(self, width: int, step: float, min_scale: float, max_scale: float) -> None:
        super().__init__(width, 1)
        self.step, self.min_scale, self.max_scale = step, min_scale, max_scale
        # Each is [1]: the compiler takes a float64 with no axis for a Python number, and loses writes to it.
        for name, value in {"mean": 0.0, "second_moment": 1.0, "scale": 1.0, "updates": 0.0}.items():
            self.register_buffer(name, torch.tensor([value], dtype=torch.float64))

    def forward(self, features: Tensor) -> Tensor:
        """[..., width] to normalised values [...]."""
        return super().forward(features).squeeze(-1)

    @torch.no_grad()
    def value(self, features: Tensor) -> Tensor:
        """Values in the reward's units, in float64 and without gradient."""
        return self(features).double() * self.scale + self.mean

    def normalise(self, targets: Tensor) -> Tensor:
        return ((targets - self.mean) / self.scale).to(self.weight.dtype)

    @torch.no_grad()
    def update(self, targets: Tensor, valid: Tensor) -> None:
        """Move the statistics towards the real steps' targets, [T, B], and the head so that `value` stays the same."""
        targets, moves = targets.double(), valid.any()
        self.updates.add_(moves)
        step = moves.double() * self._step_size()
        mean = self.mean.lerp(masked.mean(targets, valid), step)
        second_moment = self.second_moment.lerp(masked.mean_square(targets, valid), step)
        scale = torch.where(moves, self._scale_of(mean, second_moment), self.scale)

        gain, shift = self._correction(mean, scale)
        self.weight.copy_(self.weight * gain)
        self.bias.copy_(self.bias.double() * gain + shift)
        self.mean.copy_(mean)
        self.second_moment.copy_(second_moment)
        self.scale.copy_(scale)

    def _step_size(self) -> Tensor | float:
        return self.step

    def _scale_of(self, mean: Tensor, second_moment: Tensor) -> Tensor:
        return (second_moment - mean.square()).clamp(min=0).sqrt().clamp(self.min_scale, self.max_scale)

    def _correction(self, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The gain and shift of the head that keep its outputs under these new statistics."""
        return self.scale / scale, (self.mean - mean) / scale
