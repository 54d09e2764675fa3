"""A user's own gymnasium `VectorEnv`, in either autoreset style."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from vmpo.errors import EnvError, InputError


class VectorEnvs:
    """Its info has `restarted`, [N]: that observation begins an episode."""

    time_limit = None

    def __init__(self, env: VectorEnv) -> None:
        self.env, self._info = env, dict[str, Any]()
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode is AutoresetMode.DISABLED:
            raise InputError("env.vector needs an env that resets itself, and this one's autoreset_mode is Disabled")
        self._same_step = mode is AutoresetMode.SAME_STEP
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # its factory has had one
            seen, self._info = self.env.reset(seed=seed[0] % 2**30)  # one number is what all kinds take
        return seen, {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        seen, *scalars, self._info = self.env.step(actions)
        reward, terminated, truncated = (np.reshape(np.asarray(each), self.env.num_envs) for each in scalars)
        before, self._ended = self._ended, np.logical_or(terminated, truncated)
        return seen, reward, terminated, truncated, {"restarted": self._ended if self._same_step else before}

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
        if (seen := self.info_value(index, "final_obs")) is None:
            raise EnvError("a vector env that resets in the same step must give info['final_obs'] when it truncates")
        return seen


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
