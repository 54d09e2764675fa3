"""From a network's features to a distribution over actions."""

import math

import torch
from torch import Tensor, nn

from vmpo.algorithm.distributions import Categorical, Gaussian
from vmpo.config import PolicyConfig
from vmpo.networks.encoder import initialise

_FIRST_GAIN = 0.01  # every state starts with nearly the same policy
_MIN_STD = 1e-6


class GaussianHead(nn.Module):
    regions = ("mean", "std")

    def __init__(self, width: int, actions: int, config: PolicyConfig) -> None:
        super().__init__()
        self.softplus = config.std == "softplus"
        self.linear = _last_layer(width, actions * (2 if config.state_dependent_std else 1), config)
        self.raw_std = None if config.state_dependent_std else nn.Parameter(torch.zeros(actions))
        # Either way the raw std starts at 0, and this offset makes that `init_std`.
        self.offset = math.log(math.expm1(config.init_std) if self.softplus else config.init_std)

    def forward(self, features: Tensor) -> Gaussian:
        outputs = self.linear(features)
        mean, raw = outputs.chunk(2, -1) if self.raw_std is None else (outputs, self.raw_std)
        std = nn.functional.softplus(raw + self.offset) if self.softplus else (raw + self.offset).exp()
        return Gaussian(mean, std.clamp(min=_MIN_STD).expand_as(mean))


class CategoricalHead(nn.Module):
    regions = ("categorical",)
    padding: Tensor

    def __init__(self, width: int, sizes: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        self.linear = _last_layer(width, len(sizes) * max(sizes), config)
        missing = torch.arange(max(sizes)) >= torch.tensor(sizes).unsqueeze(-1)
        self.register_buffer("padding", missing * -1e9, persistent=False)

    def forward(self, features: Tensor) -> Categorical:
        logits = self.linear(features).unflatten(-1, self.padding.shape)
        return Categorical((logits + self.padding).log_softmax(-1))


def _last_layer(inputs: int, outputs: int, config: PolicyConfig) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if config.init == "orthogonal":
        initialise(layer, 1.0)
    with torch.no_grad():
        layer.weight.mul_(_FIRST_GAIN)
        layer.bias.mul_(_FIRST_GAIN)
    return layer
