"""An env's spaces as data: the named parts of an observation, and the layout in which they are stored."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from vmpo.data.actions import ActionSpec
from vmpo.errors import InputError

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
    """One array within an observation. The fields with `compare=False` are fixed at a run's start, not by the env."""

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

    def name_of(self, element: int) -> str:
        """How a user would index the raw observation for this element of the flattened leaf."""
        return self.name + "".join(f"[{index}]" for index in np.unravel_index(element, self.shape))

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """[C, H, W]. Stacked frames count as channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return self.width // (height * width), height, width

    def as_stored(self, values: Any) -> Any:
        """An array or a tensor, from [N, width] to the stored shape, which for an image is [N, C, H, W]."""
        if self.channels_last:
            values = values.reshape(-1, *self.shape).swapaxes(-1, -2).swapaxes(-2, -3)
        return values.reshape(-1, *self.image_shape) if self.kind == "image" else values

    def as_in_space(self, stored: Any) -> Any:
        """An array or a tensor, from the stored shape to [N, *shape]."""
        if not self.channels_last:
            return stored.reshape(-1, *self.shape)
        *frames, height, width, channels = self.shape
        return stored.reshape(-1, *frames, channels, height, width).swapaxes(-3, -2).swapaxes(-2, -1)


class Layout:
    """Where each leaf is stored: an image in an array of its own, and any other in some columns of one vector."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.images = [leaf for leaf in leaves if leaf.kind == "image"]
        self.columns: dict[Leaf, slice] = {}
        self.width = 0
        for leaf in leaves:
            if leaf.kind != "image":
                self.columns[leaf] = slice(self.width, self.width + leaf.width)
                self.width += leaf.width

    def empty(self, *axes: int) -> Observations:
        images = (np.zeros((*axes, *leaf.image_shape), "f4" if leaf.floats else "u1") for leaf in self.images)
        return Observations(np.zeros((*axes, self.width), np.float32), tuple(images))

    def view(self, leaf: Leaf, vector: Any, images: Sequence[Any]) -> Any:
        """One leaf's stored values, as a view into these arrays or tensors."""
        return images[self.images.index(leaf)] if leaf.kind == "image" else vector[..., self.columns[leaf]]

    def store(self, parts: Mapping[Leaf, np.ndarray], out: Observations) -> None:
        """Copy the raw values of some leaves, from N observations, into `out` [N, ...]."""
        with np.errstate(over="ignore"):  # beyond float32 is infinite, which the caller counts as a fault
            for leaf, part in parts.items():
                values = np.reshape(part, (len(out.vector), leaf.width))
                if leaf.zero is not None:  # NumPy would subtract an int64 from a uint64 in floats
                    values = (values.astype(np.int64) if values.dtype == np.uint64 else values) - leaf.zero
                self.view(leaf, *out)[:] = leaf.as_stored(values)

    def columns_of(self, leaves: Iterable[Leaf], kind: str) -> list[int]:
        """The columns of the vector that hold those of `leaves` that are of this kind."""
        return [column for leaf in leaves if leaf.kind == kind for column in range(self.width)[self.columns[leaf]]]

    def element_at(self, column: int) -> tuple[Leaf, int]:
        """The leaf that a column of the vector belongs to, and the column's place within it."""
        return next((leaf, column - span.start) for leaf, span in self.columns.items() if column < span.stop)


@dataclass(frozen=True)
class Spaces:
    leaves: tuple[Leaf, ...]
    action: ActionSpec
    # The whole space with its bounds, for a user's encoder. The leaves say all that the weights depend on.
    observation: Any = field(default=None, compare=False, repr=False)
    ignores_constants: bool = field(default=True, compare=False)  # a number that never varied in training reads as 0

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.leaves)

    @cached_property
    def mask_in_info(self) -> Leaf | None:
        return next((leaf for leaf in self.leaves if leaf.in_info), None)

    def leaves_under(self, keys: Sequence[str], setting: str) -> list[Leaf]:
        """The leaves under these keys of a Dict observation, or all for no keys. `setting` is named in a refusal."""
        if not keys:
            return list(self.leaves)
        if not isinstance(self.observation, dict):
            raise InputError(
                f"{setting} names keys of a Dict observation, {list(keys)}, and this env's observation is no Dict. "
                f"To read all of it, pass --{setting} '[]'"
            )
        known = list(map(str, self.observation))
        if unknown := [key for key in keys if key not in known]:
            raise InputError(f"{setting} names {unknown[0]!r}, but the observation's keys are: {', '.join(known)}")
        leaves = [leaf for leaf in self.leaves if str(leaf.path[0]) in keys]
        if all(leaf.kind == "mask" for leaf in leaves):
            raise InputError(f"{setting} leaves the network nothing to read. An action mask is not one of its inputs")
        return leaves

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        leaves = tuple(Leaf(**leaf) for leaf in saved["leaves"])
        return cls(leaves, ActionSpec.from_dict(saved["action"]), saved["observation"], saved["ignores_constants"])
