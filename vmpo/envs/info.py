"""The numbers that `env.log` names in an env's info."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from vmpo.data.info import Logged


def read_info(info: Any, keys: Sequence[str]) -> Logged:
    """What is absent, or is not one finite number, is left out."""
    found = [(key, _number(_look_up(info, key))) for key in keys]
    return [(key, value) for key, value in found if math.isfinite(value)]


def _look_up(info: Any, key: str) -> Any:
    """A dot leads into a nested dict."""
    if not isinstance(info, Mapping):
        return None
    outer, dot, inner = key.partition(".")
    return info.get(key) if key in info or not dot else _look_up(info.get(outer), inner)


def _number(value: Any) -> float:
    try:
        value = value.item() if hasattr(value, "item") else value
    except (ValueError, RuntimeError):  # an array or a tensor of several
        return math.nan
    return float(value) if isinstance(value, int | float) else math.nan
