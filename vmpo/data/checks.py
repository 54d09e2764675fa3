"""Whether raw observations are what their space says. Each fault is a `ValueError` that names the part."""

from itertools import zip_longest
from typing import Any

import numpy as np

from vmpo.data.spaces import Leaf, Spaces, Unstacked


def check_observation(spaces: Spaces, raw: Any, info: Any = None) -> None:
    for leaf in spaces.leaves:
        values = _numbers(leaf, _found(leaf, raw, info), ())
        numbers = values.astype(float).reshape(1, -1)
        if not np.isfinite(numbers).all():
            raise ValueError(f"{leaf.name} holds NaN or infinity, and should be finite")
        if leaf.kind == "image" and not leaf.floats:
            _check_image(leaf, numbers, values.dtype)
        elif leaf.kind == "category":
            _check_choices(leaf, numbers - leaf.starts)


def checked_parts(spaces: Spaces, raw: Any, count: int) -> list[np.ndarray]:
    """Each leaf's values in a batch of so many observations, for `Spaces.store`. What converts without loss will do."""
    parts = []
    for leaf in filter(lambda leaf: not leaf.in_info, spaces.leaves):
        if isinstance(raw, Unstacked):
            values = _stacked(leaf, [_found(leaf, each) for each in raw])
        else:
            values = _numbers(leaf, _found(leaf, raw), (count,))
        if leaf.kind == "image" and not leaf.floats and values.dtype != np.uint8:
            with np.errstate(invalid="ignore"):
                if (values.astype(np.uint8) != values).any():
                    raise ValueError(
                        f"{leaf.name} is {values.dtype} from {values.min():g} to {values.max():g}, "
                        f"and should be whole numbers from 0 to {leaf.high:g}, as its space is uint8"
                    )
        parts.append(values)
    return parts


def as_array(given: Any) -> np.ndarray:
    """Also of tensors that autograd follows, or that are on a GPU, which NumPy refuses."""
    try:
        return np.asarray(given)
    except (RuntimeError, TypeError):
        return given.numpy(force=True) if hasattr(given, "detach") else np.array([as_array(each) for each in given])


def _found(leaf: Leaf, raw: Any, info: Any = None) -> Any:
    try:
        return leaf.within(raw, info)
    except (LookupError, TypeError):
        raise ValueError(f"{leaf.name} is missing") from None


def _stacked(leaf: Leaf, given: list[Any]) -> np.ndarray:
    try:
        return _numbers(leaf, given, (len(given),))
    except ValueError:  # one by one, they either fit after all or show which does not
        return np.stack([_numbers(leaf, each, ()).ravel() for each in given])


def _numbers(leaf: Leaf, given: Any, axes: tuple[int, ...]) -> np.ndarray:
    """`axes` come before the leaf's own."""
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


def flat_mask(spaces: Spaces, mask: Any) -> np.ndarray:
    """An action mask from the info: one array, or gymnasium's tuples and dicts of them."""
    try:
        flat = np.concatenate(_mask_parts(mask, spaces.action.layout)).astype(np.float32)
    except (TypeError, ValueError):
        flat = np.empty(0, np.float32)
    if flat.size != (choices := sum(spaces.action.sizes)):
        found = "is missing" if mask is None else f"holds {flat.size} numbers"
        raise ValueError(f"the action mask {found}, and should hold {choices}: one for each choice")
    return flat


def _mask_parts(mask: Any, layout: Any) -> list[np.ndarray]:
    if isinstance(mask, dict) and isinstance(layout, dict):
        pairs = [(mask.get(key), inner) for key, inner in layout.items()]
    elif isinstance(mask, tuple | list):
        pairs = list(zip_longest(mask, layout if isinstance(layout, tuple) else ()))
    else:
        return [] if mask is None else [np.ravel(mask)]  # a Box has none
    return [part for pair in pairs for part in _mask_parts(*pair)]


def check_categories(spaces: Spaces, vector: np.ndarray, rows: np.ndarray) -> None:
    """In those rows of an encoded `vector` [B, D] that `rows` [B] marks."""
    column = 0
    for leaf in spaces.vector_leaves:
        if leaf.kind == "category":
            _check_choices(leaf, vector[rows, column : column + leaf.width])
        column += leaf.width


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
