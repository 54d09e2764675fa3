"""From stored observations to the numbers that a network reads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmpo.data.spaces import Spaces

CLIP = 10.0
_ROUNDING = 1e-12  # of the mean: a spread below this is the rounding of the statistics themselves


class Inputs(NamedTuple):
    """What the agent sees of L rows of B envs."""

    vector: Tensor  # [L, B, D]
    images: tuple[Tensor, ...]  # each [L, B, C, H, W] uint8 or float32
    first: Tensor  # [L, B]
    state: Tensor  # [1, B, S], from before row 0


class RunningStatistics(nn.Module):
    """The mean and variance of every real step so far."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, variance_floor: float, ignores_constants: bool = True) -> None:
        super().__init__()
        self.variance_floor, self.ignores_constants = variance_floor, ignores_constants
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(width, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        gain = (self.variance + self.variance_floor).rsqrt()
        if self.ignores_constants:  # the weights of a feature that has never varied are untrained
            gain = gain * (self.variance > (_ROUNDING * self.mean).square())
        return (values - self.mean.to(values.dtype)).mul_(gain.to(values.dtype)).clamp_(-CLIP, CLIP)

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        """Merge in the rows of `values` [N, width] that `valid` [N] marks."""
        values, added = values.to(torch.float64, copy=True), valid.sum()
        weights = valid.double() / added.clamp(min=1)
        mean = weights @ values.masked_fill_(~valid.unsqueeze(-1), 0)
        self.merge(added, mean, weights @ values.sub_(mean).square_())

    def take(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the count, mean and variance, as `merge` takes them, and start counting anew."""
        moments = self.count.clone(), self.mean.clone(), self.variance.clone()
        self.count.zero_()
        self.mean.zero_()
        return moments

    def merge(self, added: Tensor, mean: Tensor, variance: Tensor) -> None:
        self.count.add_(added)
        share, shift = added / self.count.clamp(min=1), mean - self.mean
        self.variance.copy_(self.variance.lerp(variance, share) + share * (1 - share) * shift.square())
        self.mean.add_(share * shift)


class VectorScaler(nn.Module):
    """Scales the real numbers of a stored vector by their running statistics, once for both networks."""

    def __init__(self, spaces: Spaces, variance_floor: float) -> None:
        super().__init__()
        self.real = Columns(spaces.layout.columns_of(spaces.leaves, "real"), spaces.layout.width)
        self.statistics = RunningStatistics(self.real.width, variance_floor, spaces.ignores_constants)

    def forward(self, vector: Tensor) -> Tensor:
        """[..., D] to [..., D], in which categories and masks stay as they were."""
        if not self.real.width:
            return vector
        scaled = self.statistics(self.real(vector))
        return scaled if self.real.are_all else vector.index_copy(-1, self.real.indices, scaled)

    def observe(self, vector: Tensor, valid: Tensor) -> None:
        """Count the real steps of `vector` [T, B, D] into the statistics."""
        self.statistics.update(self.real(vector).flatten(0, 1), valid.flatten())


class Columns(nn.Module):
    """Takes some columns of a stored vector, which has `total` of them."""

    indices: Tensor

    def __init__(self, indices: list[int], total: int) -> None:
        super().__init__()
        self.width, self.are_all = len(indices), indices == list(range(total))
        self.register_buffer("indices", torch.tensor(indices, dtype=torch.long), persistent=False)

    def forward(self, vector: Tensor) -> Tensor:
        return vector if self.are_all else vector.index_select(-1, self.indices)
