"""The feed-forward part of a network."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vmpo.config import PolicyConfig
from vmpo.data.spaces import Leaf
from vmpo.networks.dense import Dense
from vmpo.networks.inputs import CLIP, RunningStatistics

# (channels, kernel, stride, padding). The first is DQN's (Mnih et al., 2015), which needs 36 pixels a side.
_LARGE_IMAGES = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
_SMALL_IMAGES = ((16, 3, 1, 1), (32, 3, 2, 1))
_PIXEL_FLOOR = 1e-3  # of a pixel's variance, so that a faint flicker in the background stays faint
_CENTRING_FLOOR = 1.0  # so high that the statistics do little but take a fixed background away
_OBSERVED = 256  # images a round
_USUAL_SHARE = 0.98  # of a round's images


def _convolutions(leaf: Leaf) -> tuple[tuple[int, int, int, int], ...]:
    return _LARGE_IMAGES if min(leaf.image_shape[1:]) >= 36 else _SMALL_IMAGES


def convolved(leaf: Leaf) -> list[int]:
    """How many numbers each convolution makes of one image."""
    sides, sizes = list(leaf.image_shape[1:]), []
    for channels, kernel, stride, padding in _convolutions(leaf):
        sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        sizes.append(channels * math.prod(sides))
    return sizes


class ImageEncoder(nn.Module):
    """Bytes are divided by the brightest value seen in their channel, since codes use little of their space's range.

    Each pixel is then centred. Floats have no such range, so each is also scaled by its own running statistics, as
    bytes are with `scale_pixels`.
    """

    brightest: Tensor | None  # [C], and 0 for a channel in which nothing has been seen

    def __init__(self, leaf: Leaf, config: PolicyConfig) -> None:
        super().__init__()
        self.high, self.width, channels = 1.0 if leaf.floats else leaf.high, convolved(leaf)[-1], leaf.image_shape[0]
        by_channel = leaf.measures_range and not config.scale_pixels
        floor = config.variance_floor if leaf.floats else _CENTRING_FLOOR if by_channel else _PIXEL_FLOOR
        scaled = leaf.floats or config.scale_pixels or by_channel
        self.statistics = RunningStatistics(leaf.width, floor, ignores_constants=leaf.floats) if scaled else None
        self.register_buffer("brightest", torch.zeros(channels) if by_channel else None)
        self.layers = nn.Sequential()
        for outputs, kernel, stride, padding in _convolutions(leaf):
            self.layers.extend([nn.Conv2d(channels, outputs, kernel, stride, padding), nn.ReLU()])
            channels = outputs

    def forward(self, images: Tensor) -> Tensor:
        """[L, B, C, H, W] to [L, B, width]."""
        pixels = self._pixels(images.flatten(0, 1))
        if self.statistics is not None:
            pixels = self.statistics(pixels.flatten(1)).view_as(pixels)
        return self.layers(pixels.permute(0, 3, 1, 2)).reshape(*images.shape[:2], self.width)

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
    """Convolutions over each image, then dense layers over those and the vector together."""

    def __init__(
        self,
        real_width: int,
        one_hot_width: int,
        images: list[Leaf],
        hidden: tuple[int, ...],
        config: PolicyConfig,
    ) -> None:
        super().__init__()
        layer_norm = config.input == "layernorm" and real_width > 0
        self.squash = nn.Sequential(nn.LayerNorm(real_width), nn.Tanh()) if layer_norm else None
        encoders = [ImageEncoder(leaf, config) for leaf in images]
        self.images = nn.ModuleList(encoders)
        widths = [real_width + one_hot_width + sum(encoder.width for encoder in encoders), *hidden]
        self.layers = Dense(widths, config.activation)
        self.width = widths[-1]
        initialise_hidden(self, config)

    def forward(self, real: Tensor, one_hot: Tensor, images: tuple[Tensor, ...]) -> Tensor:
        """[L, B, ...] to [L, B, width]."""
        parts = [part for part in (real if self.squash is None else self.squash(real), one_hot) if part.shape[-1]]
        parts += [encoder(image) for encoder, image in zip(self.images, images, strict=True)]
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
