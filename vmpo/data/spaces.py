"""Plain descriptions of an env's spaces, and the conversions between its values and the networks'."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from vmpo.data.actions import ActionSpec


class Observations(NamedTuple):
    """Observations as they are stored, under any leading axes."""

    vector: np.ndarray  # [..., D] float32: real numbers, categories as indices from 0, and any action mask
    images: tuple[np.ndarray, ...]  # each [..., C, H, W] uint8

    def at(self, rows: int | slice | np.ndarray) -> "Observations":
        return Observations(self.vector[rows], tuple(image[rows] for image in self.images))


@dataclass(frozen=True)
class Leaf:
    """One array within an observation."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    kind: Literal["real", "category", "image", "mask"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # category: the choices in each element
    starts: tuple[int, ...] = ()  # category: the first choice in each element
    channels_last: bool = False  # image
    high: float = 255.0  # image: the brightest value
    in_info: bool = False  # mask: the path leads into the info, not the observation

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return ("info" if self.in_info else "observation") + "".join(f"[{step!r}]" for step in self.path)

    def within(self, observation: Any, info: Any) -> Any:
        return reduce(getitem, self.path, info if self.in_info else observation)

    def name_of(self, element: int) -> str:
        """As a user would index the raw observation, given a place in the flattened leaf."""
        return self.name + "".join(f"[{index}]" for index in np.unravel_index(element, self.shape))

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """[C, H, W]. Stacked frames count as channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return self.width // (height * width), height, width


@dataclass(frozen=True)
class Spaces:
    leaves: tuple[Leaf, ...]
    action: ActionSpec
    # The whole space with its bounds, for a user's encoder. The leaves say all that the weights depend on.
    observation: Any = field(default=None, compare=False, repr=False)

    @cached_property
    def vector_leaves(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.kind != "image"]

    @cached_property
    def image_leaves(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.kind == "image"]

    @cached_property
    def mask_in_info(self) -> Leaf | None:
        return next((leaf for leaf in self.leaves if leaf.in_info), None)

    def empty(self, *axes: int) -> Observations:
        return Observations(
            np.zeros((*axes, sum(leaf.width for leaf in self.vector_leaves)), np.float32),
            tuple(np.zeros((*axes, *leaf.image_shape), np.uint8) for leaf in self.image_leaves),
        )

    def encode(self, raw: Any, out: Observations, info: Any = None) -> None:
        """Copy one raw observation, or a batch of B of them, into `out`, whose leading axis is 1 or B.

        Without `info`, a mask that would come from there stays as it is in `out`.
        """
        count, column = len(out.vector), 0
        for leaf in self.vector_leaves:
            if leaf.in_info and info is None:  # it is the last
                break
            values = np.reshape(leaf.within(raw, info), (count, leaf.width))
            if leaf.kind == "category":
                values = values - np.array(leaf.starts)
            with np.errstate(over="ignore"):  # beyond float32 is infinite, which the caller counts as a fault
                out.vector[:, column : column + leaf.width] = values
            column += leaf.width
        for leaf, image in zip(self.image_leaves, out.images, strict=True):
            values = np.reshape(leaf.within(raw, info), (count, *leaf.shape))
            image[:] = (np.moveaxis(values, -1, -3) if leaf.channels_last else values).reshape(image.shape)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        leaves = tuple(Leaf(**leaf) for leaf in saved["leaves"])
        return cls(leaves, ActionSpec.from_dict(saved["action"]), saved.get("observation"))
