"""An action space as data, and the conversion of a policy's numbers to the env's action."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class ActionSpec:
    """A Box, whose policy is Gaussian, or one or more choices, whose policy is categorical.

    A Dict or Tuple has both kinds of field, joined over its parts. The policy's A numbers begin with the Boxes'.
    """

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...] = ()  # Box
    high: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()  # choices
    starts: tuple[int, ...] = ()
    parts: tuple["ActionSpec", ...] = ()  # Dict or Tuple: its arrays, in the space's order
    layout: Any = None  # and where each belongs, for `nest`
    # These two are fixed at a run's start, so that a resumed run acts as it did.
    limitless: tuple[tuple[bool, bool], ...] = field(default=(), compare=False)  # Box: each end that is no real bound
    ragged: bool = field(default=False, compare=False)  # choices: they are too uneven to pad to one size

    @classmethod
    def joining(cls, parts: Sequence["ActionSpec"], layout: Any) -> Self:
        low, high, sizes, starts = (
            tuple(value for part in parts for value in getattr(part, name))
            for name in ("low", "high", "sizes", "starts")
        )
        return cls((len(low) + len(sizes),), "float32", low, high, sizes, starts, tuple(parts), layout)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return replace(cls(**saved), parts=tuple(map(cls.from_dict, saved.get("parts", ()))))

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Centre, scale, low and high, each [A]. The policy's -1 and 1 fall on the bounds."""
        low, high = np.array(self.low, float), np.array(self.high, float)
        has_low, has_high = low > -1e15, high < 1e15  # a float's extremes stand for no bound
        if self.limitless:
            has_low, has_high = (has_low, has_high) & ~np.transpose(self.limitless)
        left = np.where(has_low, low, np.where(has_high, np.minimum(high, 1) - 2, -1))
        right = np.where(has_high, high, np.where(has_low, np.maximum(low, -1) + 2, 1))
        return (left + right) / 2, (right - left) / 2, low, high

    @cached_property
    def _uniform_scaling(self) -> list[np.ndarray]:
        """With one number where all are equal, since NumPy is slow to broadcast along a short last axis."""
        return [each[:1] if (each == each[0]).all() else each for each in self.scaling]

    @cached_property
    def columns(self) -> list[tuple["ActionSpec", slice]]:
        """Each part, with its place among the policy's numbers."""
        ends, places = [0, len(self.low)], []  # where the next Box begins, and where the next choice does
        for part in self.parts:
            start = ends[kind := bool(part.sizes)]
            ends[kind] += part.width
            places.append((part, slice(start, ends[kind])))
        return places

    def decode(self, actions: np.ndarray) -> Any:
        """The policy's [..., A] as new arrays of legal env actions, each [..., *shape]."""
        if self.parts:
            return nest(self.layout, [part.decode(actions[..., place]) for part, place in self.columns])
        if self.sizes:
            legal = actions + np.array(self.starts)
        else:
            centre, scale, low, high = self._uniform_scaling
            legal = np.minimum(np.maximum(centre + scale * actions, low), high)
            if np.dtype(self.dtype).kind != "f":
                legal = legal.round()
        return legal.astype(self.dtype).reshape((*actions.shape[:-1], *self.shape))[()]  # a scalar if it has no axes


def nest(layout: Any, parts: Sequence[Any]) -> Any:
    """`layout` is dicts and tuples, which end in indices into `parts`."""
    if isinstance(layout, dict):
        return {key: nest(inner, parts) for key, inner in layout.items()}
    return tuple(nest(inner, parts) for inner in layout) if isinstance(layout, tuple) else parts[layout]
