"""A config has only lists, where an env or a wrapper may insist on a tuple or an array."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def as_annotated(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs`, with each list as the kind that its parameter's annotation or default asks for."""
    lists = {name: value for name, value in kwargs.items() if isinstance(value, list)}
    parameters = inspect.signature(function).parameters if lists else {}
    return {**kwargs, **{name: _converted(lists[name], parameters[name]) for name in lists.keys() & parameters.keys()}}


def _converted(values: list[Any], parameter: inspect.Parameter) -> Any:
    wanted = f"{parameter.annotation} {type(parameter.default).__name__}".lower()  # an annotation may be text
    if "list" in wanted:
        return values
    if "tuple" in wanted:
        return _as_tuples(values)
    return np.array(values) if "ndarray" in wanted else values


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
