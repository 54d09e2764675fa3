"""A round's unrolls as tensors on the learner's device, and batches taken from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vmpo.networks.inputs import Inputs
from vmpo.records import Unrolls


class Batch(NamedTuple):
    """B whole unrolls, shaped as in `Unrolls`. A round is one large batch."""

    inputs: Inputs
    action: Tensor
    log_prob: Tensor
    reward: Tensor
    terminated: Tensor
    valid: Tensor

    def take(self, columns: Tensor) -> "Batch":
        vector, images, first, state = self.inputs
        images = tuple(image.index_select(1, columns) for image in images)
        inputs = Inputs(vector.index_select(1, columns), images, first.index_select(1, columns), state[columns])
        return Batch(inputs, *(field.index_select(1, columns) for field in self[1:]))


def assemble(parts: Sequence[tuple[Unrolls, slice]], device: torch.device) -> Batch:
    """Join the given columns of sampler results, with one copy on the host and one to a GPU."""

    def joined(arrays: list[np.ndarray], axis: int = 1) -> Tensor:
        pieces = [array[:, part] if axis else array[part] for array, (_, part) in zip(arrays, parts, strict=True)]
        shape = list(pieces[0].shape)
        shape[axis] = sum(piece.shape[axis] for piece in pieces)
        host = torch.empty(shape, dtype=getattr(torch, pieces[0].dtype.name), pin_memory=device.type == "cuda")
        np.concatenate(pieces, axis, out=host.numpy())
        return host.to(device, non_blocking=True)

    def field(name: str, axis: int = 1) -> Tensor:
        return joined([getattr(unrolls, name) for unrolls, _ in parts], axis)

    images = tuple(joined(list(same)) for same in zip(*(unrolls.images for unrolls, _ in parts), strict=True))
    inputs = Inputs(field("vector"), images, field("first"), field("state", axis=0))
    batch = Batch(inputs, *map(field, Batch._fields[1:]))
    _blank_unused_rows(batch)
    return batch


def _blank_unused_rows(batch: Batch) -> None:
    """A mask alone would not do: zero times NaN is NaN."""
    masked = ~batch.valid
    for values in (batch.log_prob, batch.reward, batch.terminated):
        values.masked_fill_(masked, 0)
    batch.action.masked_fill_(masked.unsqueeze(-1), 0)

    unused = torch.ones_like(batch.inputs.first)
    unused[:-1] &= masked
    unused[1:] &= masked | batch.terminated  # otherwise the row bootstraps the step before it
    batch.inputs.vector.masked_fill_(unused.unsqueeze(-1), 0)
