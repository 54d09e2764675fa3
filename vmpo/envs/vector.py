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

    def info(self, index: int) -> dict[str, Any]:
        """One env's part of the last info."""
        return _part(self._info, index, self.env.num_envs)

    def last_info(self, index: int) -> Any:
        """The same, of the last step rather than of a reset that followed it at once."""
        return (own := self.info(index)).get("final_info", own)

    def last_observation(self, index: int) -> Any:
        """Of an episode that has ended, and been replaced in the same step."""
        if "final_obs" not in (own := self.info(index)):
            raise EnvError("a vector env that resets in the same step must give info['final_obs'] when it truncates")
        return own["final_obs"]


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
