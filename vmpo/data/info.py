"""The numbers that `env.log` names in an env's info at the ends of episodes, and their means."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

Logged = list[tuple[str, float]]  # keys of `env.log`, each with its value at the end of one episode
_SUCCESS = ("is_success", "success")


class TaskInfo(dict[str, Any]):
    """The info of a `vmpo.Task`'s env. All its keys are logged, whether or not `env.log` names them."""

    def __init__(self, values: Mapping[str, Any] = {}, terms: Mapping[str, float] = {}) -> None:
        super().__init__(values)
        self.terms, self.diverged = terms, False  # the reward's, each summed over the episode so far


def read_info(info: Any, keys: Sequence[str]) -> Logged:
    """What is absent, or is not one finite number, is left out."""
    keys = list(dict.fromkeys([*keys, *info])) if isinstance(info, TaskInfo) else keys
    found = [(key, _number(_look_up(info, key))) for key in keys]
    return [(key, value) for key, value in found if math.isfinite(value)]


def read_terms(info: Any) -> Logged:
    return list(info.terms.items()) if isinstance(info, TaskInfo) else []


def with_successes(known: Sequence[str], logged: Logged) -> tuple[str, ...]:
    """`known`, and the other keys in `logged` that report success."""
    return tuple(filter(is_success, dict.fromkeys([*known, *(key for key, _ in logged)])))


def info_means(logged: Logged, episodes: int, success_keys: Sequence[str]) -> dict[str, float]:
    """An episode without a success key has failed. Any other key's mean is over the episodes that had it."""
    sums, counts = dict.fromkeys(success_keys, 0.0), Counter(key for key, _ in logged)
    for key, value in logged:
        sums[key] = sums.get(key, 0.0) + value
    return {key: total / (episodes if is_success(key) else counts[key]) for key, total in sums.items()}


def info_shares(logged: Logged, episodes: int) -> dict[str, float]:
    """For each key that is not a success key, the share of the episodes that had it."""
    return {key: count / episodes for key, count in Counter(key for key, _ in logged).items() if not is_success(key)}


def is_success(key: str) -> bool:
    return key.rpartition(".")[2].lower() in _SUCCESS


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
