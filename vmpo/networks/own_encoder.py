"""A user's own module in place of the built-in encoder, and the checks that it suits an on-policy trainer."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor, nn

from vmpo.config import PolicyConfig
from vmpo.config.importing import imported
from vmpo.data.gym_spaces import from_plain
from vmpo.data.spaces import Leaf, Spaces
from vmpo.errors import InputError
from vmpo.networks.dense import Dense
from vmpo.networks.encoder import initialise_hidden
from vmpo.networks.modes import own_modes

_TRIAL_ROWS = 5
_WHOLE_IN_FLOAT32 = 2**24


class OwnEncoder(nn.Module):
    """The user's module, then the dense layers."""

    def __init__(self, spaces: Spaces, hidden: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        with own_modes(learning=True):
            kind = imported(config.encoder, "policy.encoder")
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise InputError(f"policy.encoder: {config.encoder} is not a subclass of torch.nn.Module")
        self.spaces, self._space = spaces, from_plain(spaces.observation)
        try:
            self.own = kind(from_plain(spaces.observation), **config.encoder_kwargs)
            features = self._try_out()
        except InputError as error:
            raise InputError(f"policy.encoder: {config.encoder} {error}") from None
        except Exception as error:  # the user's, whatever it is
            told = "".join(traceback.format_exception(error, limit=-4)).rstrip()
            raise InputError(f"policy.encoder: {config.encoder} raised an exception.\n{told}") from error
        for layer in self.own.eval().modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN gives no gradient in eval mode
                layer.train().dropout = 0.0
        self.layers, self.width = Dense([features, *hidden], config.activation), (features, *hidden)[-1]
        initialise_hidden(self.layers, config)

    def forward(self, vector: Tensor, images: tuple[Tensor, ...]) -> Tensor:
        """Observations as they are stored, [L, B, ...], to [L, B, width]."""
        raw = self._raw(vector.flatten(0, 1), tuple(image.flatten(0, 1) for image in images))
        return self.layers(self.own(raw).unflatten(0, vector.shape[:2]))

    def _raw(self, vector: Tensor, images: tuple[Tensor, ...]) -> Any:
        """The inverse of `Spaces.encode`. They are copies, so the user's module may change them in place."""
        parts, column = {}, 0
        for leaf in self.spaces.vector_leaves:
            values, column = vector[:, column : column + leaf.width].clone(), column + leaf.width
            if leaf.kind == "category":
                values = values.long() + torch.tensor(leaf.starts, device=values.device)
            parts[leaf.path] = values.reshape(-1, *leaf.shape)
        for leaf, image in zip(self.spaces.image_leaves, images, strict=True):
            parts[leaf.path] = _as_in_space(leaf, image.to(torch.float32, copy=True))
        for leaf in self.spaces.leaves:
            if leaf.origin:  # a larger one stays off, since float32 would keep nothing of what moves
                origin = [each * (abs(each) < _WHOLE_IN_FLOAT32) for each in leaf.origin]
                parts[leaf.path] = parts[leaf.path] + vector.new_tensor(origin).reshape(leaf.shape)
        return _nested(self._space, lambda _, path: parts.get(path))  # None for a Box with no numbers

    @torch.no_grad()
    def _try_out(self) -> int:
        """How many features it gives."""
        stored = self.spaces.empty(_TRIAL_ROWS)
        self._space.seed(0)
        for row in range(_TRIAL_ROWS):
            self.spaces.encode(_nested(self._space, _example), stored.at(slice(row, row + 1)))
        vector = torch.from_numpy(stored.vector)

        def run(rows: int) -> Any:
            return self.own(self._raw(vector[:rows], tuple(torch.from_numpy(image[:rows]) for image in stored.images)))

        features = run(_TRIAL_ROWS)
        if (
            not isinstance(features, Tensor)
            or features.ndim != 2
            or len(features) != _TRIAL_ROWS
            or features.dtype != torch.float32
        ):
            found = (
                f"{features.dtype} {list(features.shape)}"
                if isinstance(features, Tensor)
                else f"a {type(features).__name__}"
            )
            raise InputError(f"gave {found} for {_TRIAL_ROWS} observations, and should give float32 [N, features]")
        rounding = 1e-3 * features.nan_to_num().abs().max().item()
        if not torch.allclose(run(_TRIAL_ROWS - 1), features[:-1], rtol=0, atol=rounding, equal_nan=True):
            raise InputError(
                "gives other features for the same observation each time, as dropout and batch norm do in training "
                "mode. The sampler, the target and the update must all see one policy, or its KL means nothing. "
                "Take those layers out, use LayerNorm, or call eval() on them in __init__"
            )
        return features.shape[1]


def _as_in_space(leaf: Leaf, image: Tensor) -> Tensor:
    """[N, C, H, W] to [N, *shape]."""
    if not leaf.channels_last:
        return image.reshape(-1, *leaf.shape)
    *frames, height, width, channels = leaf.shape
    return image.reshape(-1, *frames, channels, height, width).movedim(-3, -1)


def _example(space: Space, _: object) -> Any:
    """Near 0 if it may be, since a dtype's extremes often stand for no bound."""
    if not isinstance(space, Box):
        return space.sample()
    low = np.maximum(space.low, np.minimum(space.high.astype(float), 1) - 2)
    return space.np_random.uniform(low, np.minimum(space.high, low + 9), space.shape).astype(space.dtype)


def _nested(space: Space, make: Callable[[Space, tuple[Any, ...]], Any], path: tuple[Any, ...] = ()) -> Any:
    """The space's structure, around what `make` gives for each array."""
    if isinstance(space, Dict):
        return {key: _nested(inner, make, (*path, key)) for key, inner in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(_nested(inner, make, (*path, index)) for index, inner in enumerate(space.spaces))
    return make(space, path)
