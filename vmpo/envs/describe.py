"""Read gymnasium's spaces into plain descriptions, or refuse them by name."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from vmpo.data.spaces import ActionSpec, Leaf, Spaces
from vmpo.errors import InputError

MAX_FEATURES = 100_000
_MIN_IMAGE_SIDE = 5


def describe(observation_space: Space, action_space: Space) -> Spaces:
    spaces = Spaces(tuple(_leaves(observation_space, ())), _action(action_space))
    features = sum(sum(leaf.sizes) or leaf.width for leaf in spaces.vector_leaves)
    outputs = spaces.action.width * max(spaces.action.sizes, default=1)
    if not spaces.leaves or not outputs:
        raise InputError(f"the {'action' if spaces.leaves else 'observation'} space is empty")
    for name, size in (("observation", features), ("action", outputs)):
        if size > MAX_FEATURES:
            raise InputError(
                f"the {name} space needs {size:,} network units, one for each number or choice; "
                f"the limit is {MAX_FEATURES:,}. Only uint8 images are exempt"
            )
    return spaces


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[Leaf]:
    if isinstance(space, Dict):
        for name, inner in space.spaces.items():
            key = name.item() if isinstance(name, np.generic) else name
            if type(key) not in (str, int):
                raise InputError(f"the observation key {key!r} is not supported. Use strings or integers")
            yield from _leaves(inner, (*path, key))
    elif isinstance(space, Tuple):
        for index, inner in enumerate(space.spaces):
            yield from _leaves(inner, (*path, index))
    elif isinstance(space, Discrete | MultiDiscrete):
        yield Leaf(path, "category", _shape(space), *_choices(space))
    elif isinstance(space, Box | MultiBinary):
        if all(_shape(space)):
            yield _image(space, path) or Leaf(path, "real", _shape(space))
    else:
        where = "".join(f"[{step!r}]" for step in path)
        raise InputError(
            f"observation{where} is a {type(space).__name__} space, which is not supported. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them"
        )


def _image(space: Space, path: tuple[Any, ...]) -> Leaf | None:
    shape = _shape(space)
    if not isinstance(space, Box) or space.dtype != np.uint8 or not 2 <= len(shape) <= 4:
        return None
    leaf = Leaf(path, "image", shape, channels_last=_channels_last(shape), high=max(float(space.high.max()), 1.0))
    return leaf if min(leaf.image_shape[1:]) >= _MIN_IMAGE_SIDE else None


def _channels_last(shape: tuple[int, ...]) -> bool:
    """A square is the picture, as on a board with many planes. Otherwise the channels are the shorter end."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    if middle >= _MIN_IMAGE_SIDE and (first == middle) != (middle == last):
        return first == middle
    return last < first


def _action(space: Space) -> ActionSpec:
    if isinstance(space, Box):
        low, high = (tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high))
        return ActionSpec(_shape(space), str(space.dtype), low, high)
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        sizes, starts = _choices(space)
        return ActionSpec(_shape(space), str(space.dtype), sizes=sizes, starts=starts)
    raise InputError(
        f"the action space is a {type(space).__name__} space, which is not supported. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary"
    )


def _choices(space: Discrete | MultiDiscrete | MultiBinary) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each element's number of choices, and its first."""
    if isinstance(space, MultiBinary):
        count = int(np.prod(space.shape))
        return (2,) * count, (0,) * count
    sizes = space.n if isinstance(space, Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _shape(space: Space) -> tuple[int, ...]:
    return tuple(int(side) for side in space.shape or ())
