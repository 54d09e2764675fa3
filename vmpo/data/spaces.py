"""Plain descriptions of an env's spaces, and the conversions between its values and the networks'."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from vmpo.data.actions import ActionSpec

WHOLE = "observation"  # in `policy.images`, the name of an observation that has no parts


class Observations(NamedTuple):
    """Observations as they are stored, under any leading axes."""

    vector: np.ndarray  # [..., D] float32: real numbers, categories as indices from 0, and any action mask
    images: tuple[np.ndarray, ...]  # each [..., C, H, W] uint8 or float32

    def at(self, rows: int | slice | np.ndarray) -> "Observations":
        return Observations(self.vector[rows], tuple(image[rows] for image in self.images))


class Unstacked(list):
    """One raw observation from each env of a batch, where a vector env gives one array for each part."""


@dataclass(frozen=True)
class Leaf:
    """One array within an observation. The fields that are not compared are a run's own, and stay as it began."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    kind: Literal["real", "category", "image", "mask"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # category: the choices in each element
    starts: tuple[int, ...] = ()  # category: the first choice in each element
    channels_last: bool = False  # image
    high: float = 255.0  # image of bytes: the brightest value that the space allows
    in_info: bool = False  # mask: the path leads into the info, not the observation
    floats: bool = False  # image: it is stored as float32, not as bytes
    measures_range: bool = field(default=False, compare=False)  # image of bytes: it is scaled by what is seen
    origin: tuple[float, ...] = field(default=(), compare=False)  # taken off each element, before float32 rounds it

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return ("info" if self.in_info else WHOLE) + "".join(f"[{step!r}]" for step in self.path)

    @property
    def key(self) -> str:
        """Its name in `policy.images`."""
        return ".".join(map(str, self.path)) or WHOLE

    @cached_property
    def zero(self) -> np.ndarray | None:
        """The raw value of each element that is stored as 0, unless that is 0 for all."""
        return np.array(self.starts or self.origin) if any(self.starts or self.origin) else None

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
    ignores_constants: bool = field(default=True, compare=False)  # runs from before this field did not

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
            tuple(np.zeros((*axes, *leaf.image_shape), "f4" if leaf.floats else "u1") for leaf in self.image_leaves),
        )

    def encode(self, raw: Any, out: Observations, info: Any = None) -> None:
        """Copy one raw observation, or a batch of B of them, into `out`, whose leading axis is 1 or B.

        Without `info`, a mask that would come from there stays as it is in `out`.
        """
        self.store([leaf.within(raw, info) for leaf in self.leaves if not leaf.in_info or info is not None], out)

    def store(self, parts: Sequence[Any], out: Observations) -> None:
        """As `encode`, from each leaf's own values. A mask from the info is the last leaf, and may be left out."""
        count, column, images = len(out.vector), 0, iter(out.images)
        with np.errstate(over="ignore"):  # beyond float32 is infinite, which the caller counts as a fault
            for leaf, part in zip(self.leaves, parts, strict=False):
                values = np.reshape(part, (count, leaf.width))
                if leaf.zero is not None:  # NumPy would take uint64 less int64 through floats
                    values = (values.astype(np.int64) if values.dtype == np.uint64 else values) - leaf.zero
                if leaf.kind == "image":
                    values, image = values.reshape(count, *leaf.shape), next(images)
                    image[:] = (np.moveaxis(values, -1, -3) if leaf.channels_last else values).reshape(image.shape)
                else:
                    out.vector[:, column : column + leaf.width] = values
                    column += leaf.width

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        leaves = tuple(Leaf(**leaf) for leaf in saved["leaves"])
        action = ActionSpec.from_dict(saved["action"])
        return cls(leaves, action, saved.get("observation"), saved.get("ignores_constants", False))
