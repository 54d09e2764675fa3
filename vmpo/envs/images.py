"""Which parts of an observation are images, and where their channels are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box, Space

from vmpo.data.spaces import WHOLE, Leaf, Spaces
from vmpo.errors import InputError

_MIN_SIDE = 5
_THIN = 4  # a first or last axis holds the channels if both other axes are this many times as long


def read_images(parts: Mapping[Leaf, Space], images: Mapping[str, str]) -> list[Leaf]:
    """The leaves, of which some become images: those that `images` names, and bytes in an image's shape."""
    for_all = None if any(leaf.key == WHOLE for leaf in parts) else images.get(WHOLE)  # a part may have that name
    return [_read(leaf, space, images.get(leaf.key, for_all)) for leaf, space in parts.items()]


def _read(leaf: Leaf, space: Space, reading: str | None) -> Leaf:
    if not _could_be_image(leaf):
        return leaf
    is_bytes = isinstance(space, Box) and space.dtype == np.uint8
    reading = reading or (_inferred_reading(leaf) if is_bytes else "none")
    if reading == "none":
        return leaf
    leaf = replace(leaf, kind="image", channels_last=reading == "last" and len(leaf.shape) > 2)
    if isinstance(space, Box) and is_bytes:
        return replace(leaf, high=max(float(space.high.max()), 1.0), measures_range=True)
    return replace(leaf, floats=True)


def readings(spaces: Spaces) -> dict[str, str]:
    """The `policy.images` that reads every part as these spaces do."""
    return {
        leaf.key: "none" if leaf.kind != "image" else "last" if leaf.channels_last else "first"
        for leaf in filter(_could_be_image, spaces.leaves)
    }


def require_known_parts(images: Mapping[str, str], leaves: Sequence[Leaf]) -> None:
    known = [leaf.key for leaf in leaves if _could_be_image(leaf)]
    for name in images:
        if name not in known and not (name == WHOLE and known):
            raise InputError(
                f"policy.images names {name!r}, which is no part of the observation with 2 to 4 axes of numbers. "
                f"Those are: {', '.join(known) or 'none'}"
            )


def _could_be_image(leaf: Leaf) -> bool:
    return leaf.kind in ("real", "image") and 2 <= len(leaf.shape) <= 4


def _inferred_reading(leaf: Leaf) -> str:
    """Channels are the axis beside a square, as on a board with many planes, or else an end that is much shorter."""
    first, middle, last = (1, *leaf.shape)[-3:]
    if middle < _MIN_SIDE or max(first, last) < _MIN_SIDE:
        return "none"
    if (first == middle) != (middle == last):
        return "last" if first == middle else "first"
    shorter = min(first, last)
    if shorter < _MIN_SIDE or _THIN * shorter <= min(middle, max(first, last)):
        return "last" if last < first else "first"
    raise InputError(
        f"{leaf.name} has shape {leaf.shape}, which does not show where its channels are. "
        f"Set policy.images.{leaf.key} to first or last, or to none for plain numbers"
    )
