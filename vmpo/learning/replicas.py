"""Several learners that train one policy as if they were one.

Each keeps the observations of its own unrolls, and runs the networks on them. They gather what the networks give, so
each works out the same loss on the whole batch. Its gradient flows back into their own unrolls, and they add those up.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed
from torch import Tensor, nn

from vmpo.algorithm.popart import PopArt
from vmpo.learning.batches import map_tensors
from vmpo.networks.inputs import RunningStatistics


class Replicas(NamedTuple):
    """One learner's place among them. All call the same methods in the same order. Alone, it sends nothing."""

    shares: tuple[int, ...] = (1,)  # the columns of a batch, and so of a round, are divided in this ratio
    rank: int = 0

    @property
    def alone(self) -> bool:
        return len(self.shares) == 1

    def gather(self, record: Any) -> Any:
        """Every replica's columns of a record, side by side. A gradient flows back into this one's."""
        return record if self.alone else map_tensors(self._gather, record)

    def own(self, gathered: Tensor) -> Tensor:
        """The inverse of `gather`, as a view."""
        unit = gathered.shape[1] // sum(self.shares)
        return gathered.narrow(1, unit * sum(self.shares[: self.rank]), unit * self.shares[self.rank])

    def each(self, tensor: Tensor) -> Tensor:
        """Every replica's value of this tensor, [replicas, ...]."""
        return tensor[None] if self.alone else torch.stack(self._from_all(tensor))

    def combine(self, gradients: Sequence[Tensor], whole: Sequence[bool]) -> Sequence[Tensor]:
        """The whole batch's gradients, from those of each replica's own unrolls.

        A parameter that acts after the gathering has its `whole` gradient in every replica already. That is averaged,
        so that unlike processors, which round differently, still take one step.
        """
        if self.alone:
            return gradients
        parts = [each / len(self.shares) if is_whole else each for each, is_whole in zip(gradients, whole, strict=True)]
        flat = torch.cat([part.reshape(-1) for part in parts])
        distributed.all_reduce(flat)
        return flat.split([part.numel() for part in parts])

    def agree_on(self, module: nn.Module) -> None:
        """Copy the first replica's state to all. A user's encoder may start from numbers that no seed fixes."""
        for tensor in () if self.alone else module.state_dict().values():
            sent = tensor.flatten().view(torch.uint8)  # not every dtype can be sent as it is
            distributed.broadcast(sent, 0)
            tensor.copy_(sent.view(tensor.dtype).view_as(tensor))

    @contextmanager
    def pooling(self, module: nn.Module) -> Iterator[None]:
        """Whatever one replica's running statistics count within this block is counted by every replica's."""
        pooled = [] if self.alone else [each for each in module.modules() if isinstance(each, RunningStatistics)]
        earlier = [statistics.take() for statistics in pooled]
        yield
        for statistics, before in zip(pooled, earlier, strict=True):
            for moments in (before, *zip(*map(self.each, statistics.take()), strict=True)):
                statistics.merge(*moments)

    def _gather(self, tensor: Tensor) -> Tensor:
        rows, columns, *rest = tensor.shape
        widths = [columns // self.shares[self.rank] * share for share in self.shares]
        sent = tensor.detach()
        if columns < max(widths):  # all must send one shape
            sent = torch.cat([sent, sent.new_zeros(rows, max(widths) - columns, *rest)], 1)
        parts = [part[:, :width] for part, width in zip(self._from_all(sent), widths, strict=True)]
        parts[self.rank] = tensor
        return torch.cat(parts, 1)

    def _from_all(self, tensor: Tensor) -> list[Tensor]:
        parts = [tensor.new_empty(tensor.shape) for _ in self.shares]
        if tensor.numel():
            distributed.all_gather(parts, tensor.contiguous())
        return parts


class GatheredValues:
    """The value head as the objective sees it on a replica: it takes that replica's features, and gives all values.

    So replicas send each other one float for each step, and not the wide features behind it.
    """

    def __init__(self, head: PopArt, replicas: Replicas) -> None:
        self.head, self.replicas = head, replicas

    def value(self, features: Tensor, task: Tensor) -> Tensor:
        return self.replicas.gather(self.head.value(features, self.replicas.own(task)))

    def normalised_value(self, features: Tensor, task: Tensor) -> Tensor:
        return self.replicas.gather(self.head.normalised_value(features, self.replicas.own(task)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.head, name)


ALONE = Replicas()
