"""An LSTM, whose state has two parts: the hidden state and the cell state."""

from torch import nn

from vmpo.config import PolicyConfig
from vmpo.networks.rnn import Rnn


def make_core(inputs: int, config: PolicyConfig) -> Rnn:
    return Rnn(nn.LSTM(inputs, config.core_size, config.core_layers), state_parts=2)
