"""gymnasium's observation spaces as plain values, which a checkpoint can hold, and back."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

_ARGUMENTS = {
    spaces.Box: ("low", "high", "shape"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


def to_plain(space: Space) -> Any:
    """A Dict becomes a dict, a Tuple a tuple, and any other space a list of its kind and its arguments."""
    if isinstance(space, spaces.Dict):
        return {np.asarray(key).item(): to_plain(inner) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(to_plain, space))
    kind = next(kind for kind in _ARGUMENTS if isinstance(space, kind))
    arguments = {name: np.asarray(getattr(space, name)) for name in _ARGUMENTS[kind]}
    if kind is spaces.Box:  # one bound for all is one number, even for an image
        arguments |= {name: each for name in ("low", "high") if len(each := np.unique(arguments[name])) == 1}
        arguments["dtype"] = np.asarray(str(space.dtype))
    return [kind.__name__, {name: value.tolist() for name, value in arguments.items()}]


def from_plain(plain: Any) -> Space:
    if isinstance(plain, dict):
        return spaces.Dict([(key, from_plain(inner)) for key, inner in plain.items()])  # pairs keep their order
    if isinstance(plain, tuple):
        return spaces.Tuple(map(from_plain, plain))
    name, arguments = plain
    if name == "Box":
        shape, dtype = arguments["shape"], arguments["dtype"]
        low, high = (
            np.broadcast_to(np.array(arguments[name], dtype), shape or 1).reshape(shape) for name in ("low", "high")
        )
        return spaces.Box(low, high, dtype=dtype)
    return {kind.__name__: kind for kind in _ARGUMENTS}[name](**arguments)
