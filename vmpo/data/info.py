"""Means of the numbers that an env's info holds at the ends of episodes."""

from collections import Counter
from collections.abc import Sequence

Logged = list[tuple[str, float]]  # keys of `env.log`, each with its value at the end of one episode
_SUCCESS = ("is_success", "success")


def with_successes(known: Sequence[str], logged: Logged) -> tuple[str, ...]:
    """`known`, and the other keys in `logged` that tell of success."""
    return tuple(filter(is_success, dict.fromkeys([*known, *(key for key, _ in logged)])))


def info_means(logged: Logged, episodes: int, success_keys: Sequence[str]) -> dict[str, float]:
    """An episode without a success key has failed. Any other key's mean is over the episodes that had it."""
    sums, counts = dict.fromkeys(success_keys, 0.0), Counter(key for key, _ in logged)
    for key, value in logged:
        sums[key] = sums.get(key, 0.0) + value
    return {key: total / (episodes if is_success(key) else counts[key]) for key, total in sums.items()}


def info_shares(logged: Logged, episodes: int) -> dict[str, float]:
    """For each of those other keys, the share of the episodes that had it."""
    return {key: count / episodes for key, count in Counter(key for key, _ in logged).items() if not is_success(key)}


def is_success(key: str) -> bool:
    return key.rpartition(".")[2].lower() in _SUCCESS
