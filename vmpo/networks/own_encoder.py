"""A user's own module in place of the built-in encoder, and the checks that it suits an on-policy trainer."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor, nn

from vmpo.config import PolicyConfig
from vmpo.config.importing import imported
from vmpo.data.checks import find
from vmpo.data.gym_spaces import space_from_data
from vmpo.data.spaces import Leaf, Spaces
from vmpo.errors import InputError
from vmpo.networks.dense import Dense
from vmpo.networks.encoder import ConvolutionSize, initialise_hidden
from vmpo.networks.modes import own_modes

_TEST_ROWS = 5
_WHOLE_IN_FLOAT32 = 2**24


class OwnEncoder(nn.Module):
    """The user's module, then the dense layers. It is made and called as an `Encoder` is."""

    def __init__(self, spaces: Spaces, leaves: Sequence[Leaf], hidden: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        with own_modes(learning=True):
            kind = imported(config.encoder, "policy.encoder")
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise InputError(f"policy.encoder: {config.encoder} is not a subclass of torch.nn.Module")
        self._layout, self._leaves = spaces.layout, [leaf for leaf in leaves if not leaf.in_info]
        whole, unread = spaces.observation, {leaf.path[0] for leaf in spaces.leaves if leaf not in leaves}
        own = {key: inner for key, inner in whole.items() if key not in unread} if unread else whole
        self._space = space_from_data(own)
        try:
            with torch.device("cpu"):  # also while the memory estimate makes the other modules on the meta device
                self.own = kind(deepcopy(self._space), **config.encoder_kwargs)
                features = self._count_features()
        except InputError as error:
            raise InputError(f"policy.encoder: {config.encoder} {error}") from None
        except Exception as error:  # the user's, whatever it is
            text = "".join(traceback.format_exception(error, limit=-4)).rstrip()
            raise InputError(f"policy.encoder: {config.encoder} raised an exception.\n{text}") from error
        for layer in self.own.eval().modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN gives no gradient in eval mode
                layer.train().dropout = 0.0
        self.layers, self.width = Dense([features, *hidden], config.activation), (features, *hidden)[-1]
        initialise_hidden(self.layers, config)

    def forward(self, vector: Tensor, images: Sequence[Tensor]) -> Tensor:
        return self.layers(self.own(self._raw(vector, images)))

    def _raw(self, vector: Tensor, images: Sequence[Tensor]) -> Any:
        """The inverse of `Layout.store`. It gives copies, so the user's module may change them in place."""
        parts = {}
        for leaf in self._leaves:
            values = leaf.as_in_space(self._layout.view(leaf, vector, images).to(vector.dtype, copy=True))
            if leaf.kind == "category":
                values = values.long() + torch.tensor(leaf.starts, device=values.device).reshape(leaf.shape)
            if leaf.origin:  # a larger one stays off, since float32 would keep nothing of what moves
                origin = [each * (abs(each) < _WHOLE_IN_FLOAT32) for each in leaf.origin]
                values = values + vector.new_tensor(origin).reshape(leaf.shape)
            parts[leaf.path] = values
        return _nested(self._space, lambda _, path: parts.get(path))  # None for a Box with no numbers

    @torch.no_grad()
    def _count_features(self) -> int:
        """Run the module on a few random observations, and refuse it unless it gives the same features each time."""
        stored = self._layout.empty(_TEST_ROWS)
        self._space.seed(0)
        examples = [_nested(self._space, _example) for _ in range(_TEST_ROWS)]
        self._layout.store({leaf: np.array([find(leaf, each) for each in examples]) for leaf in self._leaves}, stored)

        def run(rows: int) -> Any:
            vector, images = stored.at(slice(rows))
            return self.own(self._raw(torch.from_numpy(vector), [*map(torch.from_numpy, images)]))

        with _convolutions_run_by(self.own) as self.convolution_sizes:
            features = run(_TEST_ROWS)
        is_tensor = isinstance(features, Tensor)
        if not (is_tensor and features.dtype == torch.float32 and features.shape[:-1] == (_TEST_ROWS,)):
            found = f"{features.dtype} {list(features.shape)}" if is_tensor else f"a {type(features).__name__}"
            raise InputError(f"gave {found} for {_TEST_ROWS} observations, and should give float32 [N, features]")
        rounding = 1e-3 * features.nan_to_num().abs().max().item()
        if not torch.allclose(run(_TEST_ROWS - 1), features[:-1], rtol=0, atol=rounding, equal_nan=True):
            raise InputError(
                "gives other features for the same observation each time, as dropout and batch norm do in training "
                "mode. The sampler, the target and the update must all see one policy, or its KL means nothing. "
                "Take those layers out, use LayerNorm, or call eval() on them in __init__"
            )
        return features.shape[1]


@contextmanager
def _convolutions_run_by(module: nn.Module) -> Iterator[list[ConvolutionSize]]:
    """Their work depends on the size of their input, so only a forward pass shows it."""
    sizes: list[ConvolutionSize] = []

    def note(layer: Any, _: object, output: Tensor) -> None:
        sizes.append(ConvolutionSize(output.numel() // _TEST_ROWS, layer.weight[0].numel()))

    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    yield sizes
    for hook in hooks:
        hook.remove()


def _example(space: Space, _: object) -> Any:
    """A random value, near 0 where the bounds allow, since a dtype's extremes often stand for no bound."""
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
