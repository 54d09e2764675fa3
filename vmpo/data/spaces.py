"""Plain descriptions of an env's spaces, and the conversions between its values and the networks'."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple, Self

import numpy as np


class Observations(NamedTuple):
    """Observations as they are stored, under any leading axes."""

    vector: np.ndarray  # [..., D] float32: real numbers, and categories as indices from 0
    images: tuple[np.ndarray, ...]  # each [..., C, H, W] uint8


@dataclass(frozen=True)
class Leaf:
    """One array within an observation."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    kind: Literal["real", "category", "image"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # category: the choices in each element
    starts: tuple[int, ...] = ()  # category: the first choice in each element
    channels_last: bool = False  # image
    high: float = 255.0  # image: the brightest value

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{step!r}]" for step in self.path)

    def name_of(self, element: int) -> str:
        """As a user would index the raw observation, given a place in the flattened leaf."""
        return self.name + "".join(f"[{index}]" for index in np.unravel_index(element, self.shape))

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """[C, H, W]. Stacked frames count as channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return self.width // (height * width), height, width


@dataclass(frozen=True)
class ActionSpec:
    """A Box, whose policy is Gaussian, or one or more choices, whose policy is categorical."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...] = ()  # Box
    high: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()  # choices
    starts: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Centre, scale, low and high, each [A]. The policy's -1 and 1 fall on the bounds."""
        low, high = np.array(self.low, float), np.array(self.high, float)
        has_low, has_high = low > -1e15, high < 1e15  # a dtype's extremes stand for no bound
        left = np.where(has_low, low, np.where(has_high, np.minimum(high, 1) - 2, -1))
        right = np.where(has_high, high, np.where(has_low, np.maximum(low, -1) + 2, 1))
        return (left + right) / 2, (right - left) / 2, low, high

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """The policy's [B, A] as a new array of legal env actions, [B, *shape]."""
        if self.sizes:
            legal = actions + np.array(self.starts)
        else:
            centre, scale, low, high = self.scaling
            legal = np.minimum(np.maximum(centre + scale * actions, low), high)
            if np.dtype(self.dtype).kind != "f":
                legal = legal.round()
        return legal.astype(self.dtype).reshape(len(actions), *self.shape)


@dataclass(frozen=True)
class Spaces:
    leaves: tuple[Leaf, ...]
    action: ActionSpec

    @cached_property
    def vector_leaves(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.kind != "image"]

    @cached_property
    def image_leaves(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.kind == "image"]

    def empty(self, *axes: int) -> Observations:
        return Observations(
            np.zeros((*axes, sum(leaf.width for leaf in self.vector_leaves)), np.float32),
            tuple(np.zeros((*axes, *leaf.image_shape), np.uint8) for leaf in self.image_leaves),
        )

    def encode(self, raw: Any, out: Observations) -> None:
        """Copy one raw observation, or a batch of B of them, into `out`, whose leading axis is 1 or B."""
        count, column = len(out.vector), 0
        for leaf in self.vector_leaves:
            values = np.reshape(reduce(getitem, leaf.path, raw), (count, leaf.width))
            if leaf.kind == "category":
                values = values - np.array(leaf.starts)
            with np.errstate(over="ignore"):  # beyond float32 is infinite, which the caller counts as a fault
                out.vector[:, column : column + leaf.width] = values
            column += leaf.width
        for leaf, image in zip(self.image_leaves, out.images, strict=True):
            values = np.reshape(reduce(getitem, leaf.path, raw), (count, *leaf.shape))
            image[:] = (np.moveaxis(values, -1, -3) if leaf.channels_last else values).reshape(image.shape)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(tuple(Leaf(**leaf) for leaf in saved["leaves"]), ActionSpec(**saved["action"]))
