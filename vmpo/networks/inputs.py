"""From stored observations to the numbers that a network reads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmpo.data.spaces import Spaces

CLIP = 10.0
_ROUNDING = 1e-12  # of the mean: a spread below this is the rounding of the statistics themselves
_MASK = -1  # in place of a column's number of choices, which is 0 for a real number


class Inputs(NamedTuple):
    """What the agent sees of L rows of B envs."""

    vector: Tensor  # [L, B, D]
    images: tuple[Tensor, ...]  # each [L, B, C, H, W] uint8 or float32
    first: Tensor  # [L, B]
    state: Tensor  # [B, S], from before row 0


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
        """The count, mean and variance, for `merge`. They are forgotten here."""
        moments = self.count.clone(), self.mean.clone(), self.variance.clone()
        self.count.zero_()
        self.mean.zero_()
        return moments

    def merge(self, added: Tensor, mean: Tensor, variance: Tensor) -> None:
        self.count.add_(added)
        share, shift = added / self.count.clamp(min=1), mean - self.mean
        self.variance.copy_(self.variance.lerp(variance, share) + share * (1 - share) * shift.square())
        self.mean.add_(share * shift)


class VectorInput(nn.Module):
    """Splits the stored vector into scaled real numbers, one-hot categories and the mask. It has no parameters."""

    real_columns: Tensor
    choice_columns: Tensor
    choices: Tensor
    mask_columns: Tensor

    def __init__(self, spaces: Spaces, running: bool, variance_floor: float) -> None:
        super().__init__()
        sizes = [
            size for leaf in spaces.vector_leaves for size in leaf.sizes or [_MASK * (leaf.kind == "mask")] * leaf.width
        ]
        indices = {
            "real_columns": [column for column, size in enumerate(sizes) if not size],
            "choice_columns": [column for column, size in enumerate(sizes) for _ in range(size)],
            "choices": [choice for size in sizes for choice in range(size)],
            "mask_columns": [column for column, size in enumerate(sizes) if size == _MASK],
        }
        for name, values in indices.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)
        self.real_width, self.one_hot_width = sizes.count(0), len(indices["choices"])
        self._all_real, self._has_mask = not any(sizes), _MASK in sizes
        self.statistics = None
        if running:
            self.statistics = RunningStatistics(self.real_width, variance_floor, spaces.ignores_constants)

    def forward(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """[..., D] to [..., real_width] and [..., one_hot_width]."""
        real = self._real(vector)
        if self.statistics is not None and self.real_width:
            real = self.statistics(real)
        if not self.one_hot_width:
            return real, vector[..., :0]
        return real, (vector.index_select(-1, self.choice_columns) == self.choices).to(vector.dtype)

    def mask(self, vector: Tensor) -> Tensor | None:
        return vector.index_select(-1, self.mask_columns) if self._has_mask else None

    def observe(self, vector: Tensor, valid: Tensor) -> None:
        """Count the real steps of `vector` [T, B, D] into the statistics."""
        if self.statistics is not None:
            self.statistics.update(self._real(vector).flatten(0, 1), valid.flatten())

    def _real(self, vector: Tensor) -> Tensor:
        return vector if self._all_real else vector.index_select(-1, self.real_columns)
