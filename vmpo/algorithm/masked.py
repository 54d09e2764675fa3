"""Reductions over the steps that a mask marks. Masks stand in for selection, so that every shape stays fixed.

`mask` is bool [T, B], and `values` and `logits` are [T, B]. In the first four functions either may have leading axes,
which the result keeps. Where nothing is marked, a result is still finite.
"""

import torch
from torch import Tensor

_EXCLUDED = -1e30  # a logit of no weight. -inf would turn an empty mask into NaN


def total(values: Tensor, mask: Tensor) -> Tensor:
    """The sum of the marked values: [..., T, B] to [...]."""
    return torch.where(mask, values, 0).sum((-2, -1))


def mean(values: Tensor, mask: Tensor) -> Tensor:
    return total(values, mask) / mask.sum((-2, -1)).clamp(min=1)


def mean_square(values: Tensor, mask: Tensor) -> Tensor:
    return mean(torch.where(mask, values, 0).square(), mask)


def variance(values: Tensor, mask: Tensor) -> Tensor:
    return mean_square(values - mean(values, mask)[..., None, None], mask)


def largest(values: Tensor, mask: Tensor) -> Tensor:
    """The largest marked value, []."""
    return torch.where(mask, values, _EXCLUDED).max()


def log_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over all marked steps together, [T, B]. It is hugely negative at the others."""
    return torch.where(mask, logits, _EXCLUDED).flatten().log_softmax(0).view_as(mask)


def softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over all marked steps together, [T, B]. It is 0 at the others."""
    return torch.where(mask, logits, _EXCLUDED).flatten().softmax(0).view_as(mask) * mask


def top(values: Tensor, mask: Tensor, fraction: float) -> Tensor:
    """A mask of the `fraction` of marked steps with the largest values. The count rounds down, to 1 at least."""
    if fraction == 1:
        return mask
    count = (mask.sum().double() * fraction + 1e-9).floor().clamp(min=1)
    order = torch.where(mask, values, -torch.inf).flatten().argsort(descending=True, stable=True)
    taken = torch.arange(len(order), device=order.device) < count
    return torch.zeros_like(taken).scatter(0, order, taken).view_as(mask) & mask
