"""PopArt (van Hasselt et al., 2016): a value head that learns normalised targets."""

import torch
from torch import Tensor, nn

from vmpo.algorithm.masked import masked_mean

_LEAST_RELATIVE_SCALE = 1e-4


class PopArt(nn.Linear):
    """Its statistics are float64, because a variance is a small difference of large squares."""

    mean: Tensor
    second_moment: Tensor
    scale: Tensor
    updates: Tensor

    def __init__(self, width: int, step: float, min_scale: float, max_scale: float, warm_start: bool) -> None:
        super().__init__(width, 1)
        self.step, self.min_scale, self.max_scale, self.warm_start = step, min_scale, max_scale, warm_start
        # Each is [1]: the compiler takes a float64 with no axis for a Python number, and loses writes to it.
        for name, value in {"mean": 0.0, "second_moment": 1.0, "scale": 1.0, "updates": 0.0}.items():
            self.register_buffer(name, torch.tensor([value], dtype=torch.float64))

    def forward(self, features: Tensor) -> Tensor:
        """[..., width] to normalised values [...]."""
        return super().forward(features).squeeze(-1)

    def value(self, features: Tensor) -> Tensor:
        """Values in the reward's units, in float64."""
        return self(features).double() * self.scale + self.mean

    def normalise(self, targets: Tensor) -> Tensor:
        return ((targets - self.mean) / self.scale).to(self.weight.dtype)

    @torch.no_grad()
    def update(self, targets: Tensor, valid: Tensor) -> None:
        """Move the statistics towards the real steps' targets, and the head so that `value` stays the same."""
        targets, moves = targets.double(), valid.any()
        self.updates.add_(moves)
        step = moves.double() * self.step
        if self.warm_start:
            step = torch.maximum(step, moves / self.updates.clamp(min=1))
        mean = self.mean.lerp(masked_mean(targets, valid), step)
        second_moment = self.second_moment.lerp(masked_mean(targets.square(), valid), step)
        scale = (second_moment - mean.square()).clamp(min=0).sqrt().clamp(self.min_scale, self.max_scale)

        if self.warm_start:  # targets that never vary would otherwise have their rounding errors magnified
            scale = scale.maximum(_LEAST_RELATIVE_SCALE * mean.abs()).clamp(max=self.max_scale)

        gain, shift = self.scale / scale, (self.mean - mean) / scale
        if self.warm_start:
            # An untrained head's outputs are not worth keeping: they may lie thousands of scales away.
            untrained = self.updates <= 1
            gain, shift = torch.where(untrained, 1, gain), torch.where(untrained, 0, shift)
        self.weight.copy_(self.weight * gain)
        self.bias.copy_(self.bias.double() * gain + shift)
        self.mean.copy_(mean)
        self.second_moment.copy_(second_moment)
        self.scale.copy_(scale)
