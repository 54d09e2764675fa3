"""From a network's features to a distribution over actions."""

import math
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor, nn

from vmpo.algorithm.distributions import Categorical, Gaussian, Mixed, Ragged
from vmpo.config import PolicyConfig
from vmpo.data.actions import ActionSpec
from vmpo.networks.encoder import initialise

_INITIAL_GAIN = 0.01  # every state starts with nearly the same policy
_MIN_STD = 1e-6
_MASKED, _MISSING = -1e8, -1e9  # logits. Where all are masked, the choices that exist are equally likely


class GaussianHead(nn.Module):
    regions = ("mean", "std")

    def __init__(self, width: int, actions: int, config: PolicyConfig) -> None:
        super().__init__()
        self.softplus = config.std == "softplus"
        self.linear = _last_layer(width, actions * (2 if config.state_dependent_std else 1), config)
        self.raw_std = None if config.state_dependent_std else nn.Parameter(torch.zeros(actions))
        # Either way the raw std starts at 0, and this offset makes that `init_std`.
        self.offset = math.log(math.expm1(config.init_std) if self.softplus else config.init_std)

    def forward(self, features: Tensor, mask: None = None) -> Gaussian:
        outputs = self.linear(features)
        mean, raw = outputs.chunk(2, -1) if self.raw_std is None else (outputs, self.raw_std)
        std = nn.functional.softplus(raw + self.offset) if self.softplus else (raw + self.offset).exp()
        return Gaussian(mean, std.expand_as(mean).clamp(min=_MIN_STD))  # so contiguous, and quicker to work on


class CategoricalHead(nn.Module):
    regions = ("categorical",)
    padding: Tensor
    places: Tensor

    def __init__(self, width: int, sizes: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        self.linear = _last_layer(width, len(sizes) * max(sizes), config)
        missing = np.arange(max(sizes)) >= np.array(sizes)[:, None]  # on the meta device, torch would load its compiler
        self.register_buffer("padding", torch.tensor(missing * _MISSING, dtype=torch.float32), persistent=False)
        self.register_buffer("places", torch.tensor((~missing).cumsum() - 1), persistent=False)  # in the flat mask

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Categorical:
        """`mask` has a number for each choice, [..., sum of the sizes], and 0 forbids it."""
        logits = self.linear(features)
        if mask is not None:
            logits = logits.masked_fill(mask.index_select(-1, self.places) == 0, _MASKED)
        logits = logits.unflatten(-1, self.padding.shape)
        return Categorical((logits + self.padding).log_softmax(-1))


class RaggedHead(nn.Module):
    regions = CategoricalHead.regions
    starts: Tensor

    def __init__(self, width: int, sizes: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        self.linear = _last_layer(width, sum(sizes), config)
        self.blocks = [(len(list(run)), size) for size, run in groupby(sizes)]  # neighbours of one size share a softmax
        self.register_buffer("starts", torch.tensor([0, *accumulate(sizes[:-1])]), persistent=False)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Ragged:
        logits = self.linear(features)
        if mask is not None:
            logits = logits.masked_fill(mask == 0, _MASKED)
        parts = zip(logits.split([count * size for count, size in self.blocks], -1), self.blocks, strict=True)
        log_probs = torch.cat([part.unflatten(-1, block).log_softmax(-1).flatten(-2) for part, block in parts], -1)
        return Ragged(log_probs, self.starts.expand(*logits.shape[:-1], -1))


class MixedHead(nn.Module):
    regions = (*GaussianHead.regions, *CategoricalHead.regions)

    def __init__(self, width: int, action: ActionSpec, config: PolicyConfig) -> None:
        super().__init__()
        self.gaussian = GaussianHead(width, len(action.low), config)
        self.categorical = _choices_head(width, action, config)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Mixed:
        choices = self.categorical(features, mask)
        starts = choices.starts if isinstance(choices, Ragged) else features[..., :0].long()
        return Mixed._make([*self.gaussian(features), choices.log_probs, starts])


def make_head(
    width: int, action: ActionSpec, config: PolicyConfig
) -> GaussianHead | CategoricalHead | RaggedHead | MixedHead:
    if action.low and action.sizes:
        return MixedHead(width, action, config)
    return _choices_head(width, action, config) if action.sizes else GaussianHead(width, action.width, config)


def _choices_head(width: int, action: ActionSpec, config: PolicyConfig) -> CategoricalHead | RaggedHead:
    return (RaggedHead if action.ragged else CategoricalHead)(width, action.sizes, config)


def _last_layer(inputs: int, outputs: int, config: PolicyConfig) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if config.init == "orthogonal":
        initialise(layer, 1.0)
    with torch.no_grad():
        layer.weight.mul_(_INITIAL_GAIN)
        layer.bias.mul_(_INITIAL_GAIN)
    return layer
