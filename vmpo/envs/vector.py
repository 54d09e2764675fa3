"""A user's own gymnasium `VectorEnv`, in either autoreset style."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from vmpo.data.checks import as_array
from vmpo.errors import EnvError, InputError

_FINAL = ("final_obs", "final_observation")  # the second is from before gymnasium 1.0


class VectorEnvs:
    """Its info has `restarted`, [N]: that observation begins an episode."""

    time_limit = None

    def __init__(self, env: VectorEnv) -> None:
        self.env, self._info = env, dict[str, Any]()
        # gymnasium's own vector envs write their mode into metadata that all envs of a class share.
        declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared) if declared else None  # or else its first episode's end will show
        if self._mode is AutoresetMode.NEXT_STEP and env.metadata is VectorEnv.metadata:
            self._mode = None  # ALE's writes this into the base class, from which any env without its own inherits it
        if self._mode is AutoresetMode.DISABLED:
            raise InputError("env.vector needs an env that resets itself, and this one's autoreset_mode is Disabled")
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # its factory has had one
            seen, self._info = self.env.reset(seed=seed[0] % 2**30)  # one number is what all kinds take
        return seen, {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        seen, *scalars, self._info = self.env.step(actions)
        reward, terminated, truncated = (as_array(each).reshape(self.env.num_envs) for each in scalars)
        before, self._ended = self._ended, np.logical_or(terminated, truncated)
        if self._mode is None:
            self._find_mode(reward[before])
        restarted = self._ended if self._mode is AutoresetMode.SAME_STEP else before
        return seen, reward, terminated, truncated, {"restarted": restarted}

    def end_episodes(self, mask: np.ndarray) -> None:
        """Not every vector env can reset a few of its envs, so these play on, unused, to their own ends."""

    def info_value(self, index: int, key: str) -> Any:
        """One env's, or None. A mask is read at every step, so the other keys are left alone."""
        wanted = {name: self._info[name] for name in (key, f"_{key}") if name in self._info}
        return _part(wanted, index, self.env.num_envs).get(key)

    def last_info(self, index: int) -> Any:
        """One env's info from its last step, rather than from a reset that followed it at once."""
        return (own := _part(self._info, index, self.env.num_envs)).get("final_info", own)

    def last_observation(self, index: int) -> Any:
        """Of an episode that has ended, and been replaced in the same step."""
        for key in _FINAL:
            if (seen := self.info_value(index, key)) is not None:
                return seen
        raise EnvError("a vector env that resets in the same step must give info['final_obs'] when it truncates")

    def _find_mode(self, after_ends: np.ndarray) -> None:
        """`after_ends` are the rewards of the steps that follow an episode's end. A mere reset earns none."""
        if self._ended.any() and any(key in self._info for key in (*_FINAL, "final_info")):
            self._mode = AutoresetMode.SAME_STEP
        elif after_ends.any() and self.env is self.env.unwrapped:  # a wrapper may add to any reward
            raise EnvError(
                "the vector env paid a reward for the step after an episode's end, so it seems to reset in the same "
                "step. Set its metadata['autoreset_mode'], and if that is SameStep, give info['final_obs']"
            )


def _part(info: Mapping[str, Any], index: int, count: int) -> dict[str, Any]:
    """gymnasium marks the envs that have a key under `_KEY`."""
    part = {}
    for key, value in info.items():
        if f"_{key}" in info and not info[f"_{key}"][index]:
            continue
        if isinstance(value, Mapping):
            part[key] = _part(value, index, count)
        elif (len(value) if isinstance(value, list | tuple) else next(iter(np.shape(value)), 0)) == count:
            part[key] = value[index]
    return part
