"""The feed-forward part of a network."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vmpo.config import PolicyConfig
from vmpo.data.spaces import Leaf, Spaces
from vmpo.networks.dense import Dense
from vmpo.networks.inputs import CLIP, Columns, RunningStatistics

# (channels, kernel, stride, padding). The first is DQN's (Mnih et al., 2015), which needs 36 pixels a side.
_LARGE_IMAGES = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
_SMALL_IMAGES = ((16, 3, 1, 1), (32, 3, 2, 1))
_PIXEL_FLOOR = 1e-3  # of a pixel's variance, so that a faint flicker in the background stays faint
_CENTRING_FLOOR = 1.0  # so high that the statistics do little but take a fixed background away
_OBSERVED = 256  # images a round
_USUAL_SHARE = 0.98  # of a round's images


class ConvolutionSize(NamedTuple):
    outputs: int  # the numbers that it makes of one observation
    inputs_each: int  # the numbers that go into each of them


class ImageEncoder(nn.Module):
    """Bytes are divided by the brightest value seen in their channel, since codes use little of their space's range.

    Each pixel is then centred. Floats have no such range, so each is also scaled by its own running statistics, as
    bytes are with `scale_pixels`.
    """

    brightest: Tensor | None  # [C], and 0 for a channel in which nothing has been seen

    def __init__(self, leaf: Leaf, index: int, config: PolicyConfig) -> None:
        """`index` is the leaf's place among the stored images."""
        super().__init__()
        self.index, self.high = index, 1.0 if leaf.floats else leaf.high
        by_channel = leaf.measures_range and not config.scale_pixels
        floor = config.variance_floor if leaf.floats else _CENTRING_FLOOR if by_channel else _PIXEL_FLOOR
        scaled = leaf.floats or config.scale_pixels or by_channel
        self.statistics = RunningStatistics(leaf.width, floor, ignores_constants=leaf.floats) if scaled else None
        channels, *sides = leaf.image_shape
        self.register_buffer("brightest", torch.zeros(channels) if by_channel else None)
        self.layers, self.convolution_sizes = nn.Sequential(), []
        for outputs, kernel, stride, padding in _LARGE_IMAGES if min(sides) >= 36 else _SMALL_IMAGES:
            self.layers.extend([nn.Conv2d(channels, outputs, kernel, stride, padding), nn.ReLU()])
            sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
            self.convolution_sizes.append(ConvolutionSize(outputs * math.prod(sides), channels * kernel**2))
            channels = outputs
        self.width = self.convolution_sizes[-1].outputs

    def forward(self, images: Tensor) -> Tensor:
        """[N, C, H, W] to [N, features]."""
        pixels = self._pixels(images)
        if self.statistics is not None:
            pixels = self.statistics(pixels.flatten(1)).view_as(pixels)
        return self.layers(pixels.permute(0, 3, 1, 2)).flatten(1)

    def observe(self, images: Tensor, valid: Tensor, gather: Callable[[Tensor], Tensor]) -> None:
        """Move the scaling by the real steps of `images` [T, B, C, H, W]. `gather` adds the other replicas' columns."""
        if self.brightest is not None and len(peaks := gather(images.amax((-2, -1)))[gather(valid)].float()):
            usual = peaks.kthvalue(math.ceil(_USUAL_SHARE * len(peaks)), 0).values
            usual = usual.where(usual > 0, peaks.amax(0))  # a channel that is seldom lit
            # A lone bright image at most doubles it, so that one glitch does not black out the codes for good.
            self.brightest.copy_(peaks.amax(0).clamp(self.brightest, usual.maximum(2 * self.brightest)))
        if self.statistics is not None:
            rows = torch.linspace(0, valid.numel() - 1, min(valid.numel(), _OBSERVED), dtype=torch.float64).long()
            self.statistics.update(self._pixels(images.flatten(0, 1)[rows]).flatten(1), valid.flatten()[rows])

    def _pixels(self, images: Tensor) -> Tensor:
        """[N, C, H, W] to [N, H, W, C], from 0 to 1. A CPU convolves faster with the channels last in memory."""
        pixels = images.permute(0, 2, 3, 1).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if self.brightest is None:
            return pixels.div_(self.high)
        return pixels.div_(torch.where(self.brightest > 0, self.brightest, self.high)).clamp_(max=CLIP)


class Encoder(nn.Module):
    """Convolutions over each image of `leaves`, then dense layers over those and the other leaves together."""

    choices: Tensor

    def __init__(self, spaces: Spaces, leaves: Sequence[Leaf], hidden: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        layout, sizes = spaces.layout, [size for leaf in leaves for size in leaf.sizes]
        self.real = Columns(layout.columns_of(leaves, "real"), layout.width)
        # A category's column is taken once for each of its choices, and compared with that choice.
        self.categories = Columns(np.repeat(layout.columns_of(leaves, "category"), sizes).tolist(), layout.width)
        self.register_buffer("choices", torch.tensor([n for size in sizes for n in range(size)]), persistent=False)
        layer_norm = config.input == "layernorm" and self.real.width > 0
        self.squash = nn.Sequential(nn.LayerNorm(self.real.width), nn.Tanh()) if layer_norm else nn.Identity()
        encoders = [ImageEncoder(leaf, index, config) for index, leaf in enumerate(layout.images) if leaf in leaves]
        self.images: Any = nn.ModuleList(encoders)
        self.convolution_sizes = [size for each in encoders for size in each.convolution_sizes]
        widths = [self.real.width + self.categories.width + sum(each.width for each in encoders), *hidden]
        self.layers, self.width = Dense(widths, config.activation), widths[-1]
        initialise_hidden(self, config)

    def forward(self, vector: Tensor, images: Sequence[Tensor]) -> Tensor:
        """Stored observations, [N, D] and each [N, C, H, W], to features [N, width]."""
        parts = [self.squash(self.real(vector))] if self.real.width else []
        if self.categories.width:
            parts.append((self.categories(vector) == self.choices).to(vector.dtype))
        parts += [encoder(images[encoder.index]) for encoder in self.images]
        return self.layers(torch.cat(parts, -1) if len(parts) > 1 else parts[0])


def initialise_hidden(network: nn.Module, config: PolicyConfig) -> None:
    if config.init == "orthogonal":
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                initialise(layer, math.sqrt(2))


def initialise(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
