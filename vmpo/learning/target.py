"""The target policy is data: the networks' outputs on a round, recorded before its first update."""

from operator import itemgetter

import torch

from vmpo.algorithm.interface import Target
from vmpo.algorithm.returns import values_and_returns
from vmpo.config import Config
from vmpo.learning.batches import Batch, map_tensors
from vmpo.networks.agent import Agent


def freeze(agent: Agent, data: Batch, config: Config, part_size: int) -> Target:
    """The target for a whole round, worked out `part_size` unrolls at a time."""
    parts = [slice(first, first + part_size) for first in range(0, data.steps.valid.shape[1], part_size)]
    targets = [_freeze_part(agent, map_tensors(itemgetter((slice(None), part)), data), config) for part in parts]
    return map_tensors(lambda *same: torch.cat(same, 1), *targets)


@torch.no_grad()
def _freeze_part(agent: Agent, batch: Batch, config: Config) -> Target:
    steps, loss = batch.steps, config.loss
    rows, needs_values = len(steps.valid), loss.returns == "round" or config.popart.warm_start
    policy, for_value = agent(batch.inputs, rows, (rows + 1) * needs_values)
    log_ratio = torch.where(steps.valid, policy.log_prob(steps.action) - steps.log_prob, 0)
    if not needs_values:
        return Target(policy, log_ratio, log_ratio[:0], log_ratio[:0])
    values = agent.value_head.value(for_value, steps.task)
    return Target(policy, log_ratio, *values_and_returns(steps, values, log_ratio, loss))
