"""How large a run's networks are, counted without allocating them."""

from typing import NamedTuple

import torch
from torch import nn

from vmpo.config import Config
from vmpo.data.spaces import Spaces
from vmpo.networks.agent import make_agent


class NetworkSize(NamedTuple):
    weights: int  # that are trained
    activations: int  # that an update keeps for each step
    multiplications: int  # in the forward pass on one step


def network_size(config: Config, spaces: Spaces) -> NetworkSize:
    with torch.device("meta"):
        agent = make_agent(spaces, config)
    dense = sum(layer.out_features for layer in agent.modules() if isinstance(layer, nn.Linear))
    convolutions = [each for tower in agent.towers for each in tower.encoder.convolution_sizes]
    return NetworkSize(
        sum(parameter.numel() for parameter in agent.parameters() if parameter.requires_grad),
        dense + sum(each.outputs for each in convolutions) + agent.state_width,
        sum(parameter.numel() for parameter in agent.parameters())
        + sum(each.outputs * each.inputs_each for each in convolutions),
    )
