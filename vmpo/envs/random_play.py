"""A few random steps of an env, to learn what its spaces do not reveal."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from vmpo.data.checks import parts_from_env
from vmpo.data.spaces import Leaf, Spaces, Unstacked

_EPISODES, _STEPS = 3, 8
_FEWEST_LEVELS = 2**8  # that float32 must leave across the range of a number
_ROUNDING = float(np.finfo(np.float32).eps) / 2
_SMALL = 16  # below this, float32 rounds by less than the least spread that the running statistics magnify


def play_at_random(env: Any, seed: int, steps: int) -> Iterator[tuple[Any, bool]]:
    """Each observation of at most `steps` steps of one episode, and whether it is the episode's last.

    If the env raises, this just stops, and the run will report the error.
    """
    with suppress(Exception, SystemExit):
        env.action_space.seed(seed)
        yield env.reset(seed=seed)[0], False
        for _ in range(steps):
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            yield observation, (ended := bool(np.any(terminated) or np.any(truncated)))
            if ended:
                return


def sample_parts(env: Any, spaces: Spaces) -> list[list[np.ndarray]]:
    """Each leaf's values, in a few observations. The env takes no step if float32 can lose nothing of the first."""
    samples: list[list[np.ndarray]] = []
    steps = 0 if any(leaf.kind == "mask" for leaf in spaces.leaves) else _STEPS  # a random action may be forbidden
    with suppress(ValueError):
        for seed in range(_EPISODES):
            for raw, _ in play_at_random(env, seed, steps):
                parts = parts_from_env(spaces.leaves, raw if isinstance(env, VectorEnv) else Unstacked([raw]), 1)
                samples.append([part.flatten() for part in parts.values()])
                if not any(map(_may_be_lost, spaces.leaves, samples[0])):
                    return samples
    return samples


def with_origins(spaces: Spaces, samples: Sequence[Sequence[np.ndarray]]) -> Spaces:
    """Give an origin to each number that moves so little beside its size that float32 would lose it, like a date."""
    leaves = list(spaces.leaves)
    for index, (leaf, values) in enumerate(zip(spaces.leaves, zip(*samples, strict=True), strict=False)):
        finite = [each for each in values if np.isfinite(each).all()]
        if not finite or not _may_be_lost(leaf, finite[0]):
            continue
        first, spread = finite[0], np.ptp(np.array(finite, float), axis=0)
        size, spread = np.abs(first.astype(float)), np.where(spread > 0, spread, 1)
        if (lost := (size >= _SMALL) & (spread < _FEWEST_LEVELS * _ROUNDING * size)).any():
            # Integers stay integers, since float64 would round those beyond 2^53 too.
            leaves[index] = replace(leaf, origin=tuple(np.where(lost, first, 0).tolist()))
    return replace(spaces, leaves=tuple(leaves))


def _may_be_lost(leaf: Leaf, values: np.ndarray) -> bool:
    as_float32 = leaf.kind == "real" or leaf.floats
    return as_float32 and not np.can_cast(values.dtype, "f4") and np.abs(values).max() >= _SMALL
