"""A GRU."""

from torch import nn

from vmpo.config import PolicyConfig
from vmpo.networks.rnn import Rnn


def make_core(inputs: int, config: PolicyConfig) -> Rnn:
    return Rnn(nn.GRU(inputs, config.core_size, config.core_layers), state_parts=1)
