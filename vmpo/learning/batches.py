"""A round's unrolls as tensors on the learner's device, and batches taken from them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vmpo.algorithm.interface import Steps, Target
from vmpo.data.records import Unrolls
from vmpo.networks.inputs import Inputs


class Batch(NamedTuple):
    """B whole unrolls. A round is held in the same form. A replica has every step, but only its own inputs."""

    inputs: Inputs
    steps: Steps


def map_tensors(function: Callable[..., Tensor], *records: Any) -> Any:
    """Call it on the tensors at each place in the records. A record is a tensor [T, B, ...], or a tuple of records."""
    if isinstance(records[0], Tensor):
        return function(*records)
    fields = [map_tensors(function, *same) for same in zip(*records, strict=True)]
    return tuple(fields) if type(records[0]) is tuple else type(records[0])(*fields)


def take(record: Any, columns: Tensor) -> Any:
    """Some of the unrolls in a record."""
    return map_tensors(lambda tensor: tensor.index_select(1, columns), record)


def into_steps(data: Batch, target: Target) -> tuple[Batch, Target]:
    """A round of [T, B] as T * B unrolls of one step, with no row after it to bootstrap from."""
    rows = len(data.steps.valid)
    return map_tensors(lambda each: each[:rows].expand(rows, *each.shape[1:]).flatten(0, 1)[None], (data, target))


def assemble(parts: Sequence[tuple[Unrolls, slice]], device: torch.device) -> Batch:
    """Join the given columns of sampler results, with one copy on the host and one to a GPU."""

    def joined(arrays: Iterable[np.ndarray]) -> Tensor:
        pieces = [array[:, part] for array, (_, part) in zip(arrays, parts, strict=True)]
        if device.type == "cpu":  # NumPy asks for huge pages, and fills them four times as fast as torch's
            return torch.from_numpy(np.concatenate(pieces, 1))
        shape = len(pieces[0]), sum(piece.shape[1] for piece in pieces), *pieces[0].shape[2:]
        host = torch.empty(shape, dtype=getattr(torch, pieces[0].dtype.name), pin_memory=device.type == "cuda")
        np.concatenate(pieces, 1, out=host.numpy())
        return host.to(device, non_blocking=True)

    def field(name: str) -> Tensor:
        return joined(getattr(unrolls, name) for unrolls, _ in parts)

    images = tuple(map(joined, zip(*(unrolls.images for unrolls, _ in parts), strict=True)))
    inputs = Inputs(field("vector"), images, field("first"), joined(unrolls.state[None] for unrolls, _ in parts))
    steps = Steps(*map(field, Steps._fields))
    _blank_unused_rows(inputs, steps)
    return Batch(inputs, steps)


def _blank_unused_rows(inputs: Inputs, steps: Steps) -> None:
    """Overwrite what no real step reads. Masking the loss would not be enough, since zero times NaN is NaN."""
    masked = ~steps.valid
    for values in (steps.log_prob, steps.reward, steps.terminated):
        values.masked_fill_(masked, 0)
    steps.action.masked_fill_(masked.unsqueeze(-1), 0)

    unused = torch.ones_like(inputs.first)
    unused[:-1] &= masked
    unused[1:] &= masked | steps.terminated  # otherwise the row bootstraps the step before it
    # A copy of a real observation, since a user's encoder need not be defined at any other.
    real = inputs.vector.flatten(0, 1).index_select(0, steps.valid.flatten().byte().argmax()[None])
    inputs.vector[unused] = torch.where(steps.valid.any(), real, 0)
