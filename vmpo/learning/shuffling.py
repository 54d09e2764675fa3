"""Which columns of a round make up each batch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vmpo.algorithm.interface import Target
from vmpo.config import Config
from vmpo.data.seeds import Stream, stream
from vmpo.learning.batches import Batch, take
from vmpo.learning.replicas import Replicas


class Draw(NamedTuple):
    """One batch's columns."""

    own: Tensor  # among this replica's inputs
    whole: Tensor  # among the steps and the target, which are the whole round's

    def of(self, data: Batch, target: Target) -> tuple[Batch, Target]:
        return Batch(take(data.inputs, self.own), take(data.steps, self.whole)), take(target, self.whole)


def shuffles_steps(config: Config) -> bool:
    needs_order = config.policy.has_core or config.loss.returns == "batch"
    return config.batch.shuffle == "steps" and not needs_order


def shuffled(config: Config, version: int, replicas: Replicas, device: torch.device) -> list[Draw]:
    """The batches of all epochs. Seeded by the version, so that a resumed run shuffles alike.

    Each replica fills its share of every batch, so their work is even and their shapes are fixed.
    """
    batch = config.batch
    random = np.random.default_rng(stream(config.run.seed, Stream.BATCHES, version))
    rows, start, own, whole = batch.unroll_length if shuffles_steps(config) else 1, 0, [], []
    for share in replicas.shares:
        unrolls = batch.round_unrolls * share // sum(replicas.shares)
        order = np.concatenate([random.permutation(rows * unrolls) for _ in range(batch.epochs)])
        own.append(order.reshape(batch.epochs * batch.t_target, -1))
        row, unroll = np.divmod(own[-1], unrolls)
        whole.append(row * batch.round_unrolls + start + unroll)
        start += unrolls
    return list(map(Draw, *(torch.from_numpy(each).to(device) for each in (own[replicas.rank], np.hstack(whole)))))
