"""Action masks. A mask is stored as a leaf of the observation, so the learner sees the one that the sampler saw."""

from itertools import zip_longest
from typing import Any

import numpy as np

from vmpo.data.actions import ActionSpec
from vmpo.data.spaces import Leaf
from vmpo.errors import InputError


def with_mask(leaves: list[Leaf], key: str, choices: int) -> list[Leaf]:
    """Mark the leaves under `key` as the mask. If there are none, add a last leaf for a mask from the info."""
    if not choices:
        raise InputError("env.action_mask needs an action space with choices, and this one has only a Box")
    if not (held := sum(leaf.width for leaf in leaves if leaf.path[:1] == (key,))):
        return [*leaves, Leaf((key,), "mask", (choices,), in_info=True)]
    if held != choices:
        raise InputError(f"env.action_mask: observation[{key!r}] holds {held} numbers, and there are {choices} choices")
    return [Leaf(leaf.path, "mask", leaf.shape) if leaf.path[:1] == (key,) else leaf for leaf in leaves]


def flat_mask(action: ActionSpec, mask: Any) -> np.ndarray:
    """One env's mask from its info, as [choices]. It may be one array, or gymnasium's tuples and dicts of them."""
    try:
        flat = np.concatenate(_mask_parts(mask, action.layout)).astype(np.float32)
    except (TypeError, ValueError):
        flat = np.empty(0, np.float32)
    if flat.size != (choices := sum(action.sizes)):
        found = "is missing" if mask is None else f"holds {flat.size} numbers"
        raise ValueError(f"the action mask {found}, and should hold {choices}: one for each choice")
    return flat


def flat_masks(action: ActionSpec, masks: Any, count: int) -> np.ndarray:
    """The masks in a vector env's info, as [count, choices]. An env whose episode has ended may have None."""
    if masks is None:
        raise ValueError("the action masks are missing")
    try:
        rows = [_row(masks, index, count) for index in range(count)]
    except (TypeError, ValueError):
        raise ValueError(f"the action mask should have a row for each of the {count} envs") from None
    return np.array([np.ones(sum(action.sizes)) if row is None else flat_mask(action, row) for row in rows])


def _row(masks: Any, index: int, count: int) -> Any:
    """An array or a list has a row for each env. A tuple or a dict has those for each part of the action."""
    if isinstance(masks, dict):
        return {key: _row(inner, index, count) for key, inner in masks.items()}
    if isinstance(masks, tuple):
        return tuple(_row(inner, index, count) for inner in masks)
    if masks is not None and len(masks) != count:
        raise ValueError
    return None if masks is None else masks[index]


def _mask_parts(mask: Any, layout: Any) -> list[np.ndarray]:
    if isinstance(mask, dict) and isinstance(layout, dict):
        pairs = [(mask.get(key), inner) for key, inner in layout.items()]
    elif isinstance(mask, tuple | list):
        pairs = list(zip_longest(mask, layout if isinstance(layout, tuple) else ()))
    else:
        return [] if mask is None else [np.ravel(mask)]  # a Box has none
    return [part for pair in pairs for part in _mask_parts(*pair)]
