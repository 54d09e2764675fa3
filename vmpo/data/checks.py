"""Whether raw observations are what their space says. Each mismatch is a `ValueError` that names the part."""

from collections.abc import Iterable
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from vmpo.data.spaces import Layout, Leaf, Unstacked


def parts_from_env(leaves: Iterable[Leaf], raw: Any, count: int) -> dict[Leaf, np.ndarray]:
    """Each leaf's values in a batch of `count` observations. It is quick, and accepts what converts without loss."""
    parts = {}
    for leaf in filter(lambda leaf: not leaf.in_info, leaves):
        if isinstance(raw, Unstacked):
            values = _stacked(leaf, [find(leaf, each) for each in raw])
        else:
            values = _numbers(leaf, find(leaf, raw), (count,))
        if leaf.kind == "image" and not leaf.floats and values.dtype != np.uint8:
            with np.errstate(invalid="ignore"):
                if (values.astype(np.uint8) != values).any():
                    raise ValueError(
                        f"{leaf.name} is {values.dtype} from {values.min():g} to {values.max():g}, "
                        f"and should be whole numbers from 0 to {leaf.high:g}, as its space is uint8"
                    )
        parts[leaf] = values
    return parts


def parts_from_user(leaves: Iterable[Leaf], raw: Any, axes: tuple[int, ...]) -> dict[Leaf, np.ndarray]:
    """Each leaf's values in what was passed to a trained policy, with every number checked. `axes` is () or (N,)."""
    parts = {}
    for leaf in filter(lambda leaf: not leaf.in_info, leaves):
        values = parts[leaf] = _numbers(leaf, find(leaf, raw), axes)
        numbers = values.astype(float).reshape(-1, leaf.width)
        if not np.isfinite(numbers).all():
            raise ValueError(f"{leaf.name} holds NaN or infinity, and should be finite")
        if leaf.kind == "image" and not leaf.floats:
            _check_image(leaf, numbers, values.dtype)
        elif leaf.kind == "category":
            _check_choices(leaf, numbers - leaf.starts)
    return parts


def as_array(given: Any) -> np.ndarray:
    """As `np.asarray`, which by itself refuses a tensor that needs a gradient or is on a GPU."""
    try:
        return np.asarray(given)
    except (RuntimeError, TypeError):
        return given.numpy(force=True) if hasattr(given, "detach") else np.array([as_array(each) for each in given])


def find(leaf: Leaf, raw: Any) -> Any:
    try:
        return reduce(getitem, leaf.path, raw)
    except (LookupError, TypeError):
        raise ValueError(f"{leaf.name} is missing") from None


def holds(raw: Any, leaves: Iterable[Leaf]) -> bool:
    """Whether an observation has all these parts."""
    try:
        return all(leaf.in_info or find(leaf, raw) is not None for leaf in leaves)
    except ValueError:
        return False


def batch_size(leaf: Leaf, raw: Any) -> int | None:
    """N, if this part of `raw` has the shape [N, *leaf.shape]."""
    try:
        shape = as_array(find(leaf, raw)).shape
    except ValueError:
        return None
    return shape[0] if shape and shape[1:] == leaf.shape else None


def _stacked(leaf: Leaf, given: list[Any]) -> np.ndarray:
    try:
        return _numbers(leaf, given, (len(given),))
    except ValueError:  # one by one, they either fit after all or show which does not
        return np.stack([_numbers(leaf, each, ()).ravel() for each in given])


def _numbers(leaf: Leaf, given: Any, axes: tuple[int, ...]) -> np.ndarray:
    """`given` as an array, which must hold numbers of the shape [*axes, *leaf.shape]."""
    try:
        values = as_array(given)
    except ValueError:
        raise ValueError(f"{leaf.name} has rows of unequal length, and should have shape {leaf.shape}") from None
    if values.dtype == object:  # Python's own numbers, as in a row of a table
        values = np.array(values.tolist())
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{leaf.name} is {given!r:.60}, and should be numbers of shape {leaf.shape}")
    # A flat array or an extra axis of 1 leaves the numbers in their order. Other shapes do not.
    wanted = (*axes, *leaf.shape)
    if values.shape != wanted and _squeezed(values.shape) not in map(_squeezed, (wanted, (*axes, leaf.width))):
        raise ValueError(f"{leaf.name} has shape {values.shape}, and should have {wanted}")
    return values


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


def check_categories(layout: Layout, vector: np.ndarray, rows: np.ndarray) -> None:
    """Check the rows of a stored `vector` [N, D] that `rows` [N] marks."""
    for leaf, columns in layout.columns.items():
        if leaf.kind == "category":
            _check_choices(leaf, vector[rows, columns])


def _check_choices(leaf: Leaf, indices: np.ndarray) -> None:
    """`indices` is [B, width], and counts from 0. One that is out of range would read as no choice at all."""
    wrong = (indices < 0) | (indices >= leaf.sizes) | (indices != indices.round())
    if wrong.any():
        row, element = np.argwhere(wrong)[0]
        first = leaf.starts[element]
        raise ValueError(
            f"{leaf.name_of(element)} is {float(indices[row, element]) + first:.10g}, "
            f"and should be a whole number from {first} to {first + leaf.sizes[element] - 1}"
        )


def _check_image(leaf: Leaf, numbers: np.ndarray, dtype: np.dtype) -> None:
    low, high = numbers.min(), numbers.max()
    scaled = dtype.kind == "f" and 0 < high <= 1 and (leaf.high > 1 or (numbers % 1).any())
    if scaled or low < 0 or high > 255:
        raise ValueError(
            f"{leaf.name} is {dtype} from {low:g} to {high:g}, and should be uint8 from 0 to {leaf.high:g}"
        )
