"""gymnasium's observation spaces as lists, dicts and numbers, which a checkpoint can hold, and back."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

_ARGUMENTS = {
    spaces.Box: ("low", "high", "shape"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


def space_to_data(space: Space) -> Any:
    """A Dict becomes a dict, a Tuple a tuple, and any other space a list of its kind and its arguments."""
    if isinstance(space, spaces.Dict):
        return {np.asarray(key).item(): space_to_data(inner) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(space_to_data, space))
    kind = next(kind for kind in _ARGUMENTS if isinstance(space, kind))
    arguments = {name: np.asarray(getattr(space, name)) for name in _ARGUMENTS[kind]}
    if kind is spaces.Box:  # one bound for all is one number, even for an image
        arguments |= {name: each for name in ("low", "high") if len(each := np.unique(arguments[name])) == 1}
        arguments["dtype"] = np.asarray(str(space.dtype))
    return [kind.__name__, {name: value.tolist() for name, value in arguments.items()}]


def space_from_data(data: Any) -> Space:
    if isinstance(data, dict):
        return spaces.Dict([(key, space_from_data(inner)) for key, inner in data.items()])  # pairs keep their order
    if isinstance(data, tuple):
        return spaces.Tuple(map(space_from_data, data))
    name, arguments = data
    if name == "Box":
        shape, dtype = arguments["shape"], arguments["dtype"]
        low, high = (
            np.broadcast_to(np.array(arguments[name], dtype), shape or 1).reshape(shape) for name in ("low", "high")
        )
        return spaces.Box(low, high, dtype=dtype)
    return {kind.__name__: kind for kind in _ARGUMENTS}[name](**arguments)
