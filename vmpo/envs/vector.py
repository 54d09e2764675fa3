"""A gymnasium `VectorEnv` as a batch, whether it resets in the next step or in the same one."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from vmpo.data.checks import as_array
from vmpo.envs.batch import BatchStep, EnvBatch
from vmpo.envs.serial import tell_progress
from vmpo.errors import EnvError, InputError


class VectorEnvs(EnvBatch):
    can_end_episodes = False  # not every vector env can reset only some of its envs

    def __init__(self, env: VectorEnv) -> None:
        self.env, self._info = env, dict[str, Any]()
        # gymnasium's own vector envs write their mode into metadata that all envs of a class share.
        declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared) if declared else None  # None until an episode's end shows it
        if self._mode is AutoresetMode.NEXT_STEP and env.metadata is VectorEnv.metadata:
            self._mode = None  # ALE's writes this into the base class, from which any env without its own inherits it
        if self._mode is AutoresetMode.DISABLED:
            raise InputError("env.vector needs an env that resets itself, and this one's autoreset_mode is Disabled")
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self, seeds: Sequence[int]) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # its factory was given the seed
            observations, self._info = self.env.reset(seed=seeds[0] % 2**30)  # not every kind takes a list
        return observations

    def step(self, actions: Any) -> BatchStep:
        observations, *scalars, self._info = self.env.step(actions)
        reward, terminated, truncated = (as_array(each).reshape(self.env.num_envs) for each in scalars)
        ended_before, self._ended = self._ended, np.logical_or(terminated, truncated)
        if self._mode is None:
            self._find_mode(reward[ended_before])
        if self._mode is not AutoresetMode.SAME_STEP:
            return BatchStep(observations, reward, terminated, truncated, ended_before)
        timed_out = np.flatnonzero(self._ended & np.logical_not(terminated)).tolist()
        last = {index: self._last_observation(index) for index in timed_out}
        return BatchStep(observations, reward, terminated, truncated, self._ended, last_observations=last)

    def end_episodes(self, mask: np.ndarray) -> None:
        pass

    def set_progress(self, progress: float) -> None:
        tell_progress(self.env, progress)
        core = self.env.unwrapped
        if isinstance(core, SyncVectorEnv):
            for env in core.envs:
                tell_progress(env, progress)
        elif isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", "set_progress")):
            core.call("set_progress", progress)

    def last_info(self, index: int) -> Any:
        own = _info_of_env(self._info, index, self.env.num_envs)
        return own.get("final_info", own)  # after a reset in the same step, the rest is the new episode's

    def _last_observation(self, index: int) -> Any:
        if (observation := self.info_value(index, "final_obs")) is None:
            raise EnvError("a vector env that resets in the same step must give info['final_obs'] when it truncates")
        return observation

    def info_value(self, index: int, key: str) -> Any:
        """A mask is read at every step, so this leaves the other keys alone."""
        wanted = {name: self._info[name] for name in (key, f"_{key}") if name in self._info}
        return _info_of_env(wanted, index, self.env.num_envs).get(key)

    def _find_mode(self, after_ends: np.ndarray) -> None:
        """`after_ends` are the rewards of the steps that follow an episode's end. A mere reset earns none."""
        if self._ended.any() and ("final_obs" in self._info or "final_info" in self._info):
            self._mode = AutoresetMode.SAME_STEP
        elif after_ends.any() and self.env is self.env.unwrapped:  # a wrapper may add to any reward
            raise EnvError(
                "the vector env paid a reward for the step after an episode's end, so it seems to reset in the same "
                "step. Set its metadata['autoreset_mode'], and if that is SameStep, give info['final_obs']"
            )


def _info_of_env(info: Mapping[str, Any], index: int, count: int) -> dict[str, Any]:
    """One env's part of the info of `count` envs. gymnasium marks the envs that have a key under `_KEY`."""
    part = {}
    for key, value in info.items():
        if f"_{key}" in info and not info[f"_{key}"][index]:
            continue
        if isinstance(value, Mapping):
            part[key] = _info_of_env(value, index, count)
        elif (len(value) if isinstance(value, list | tuple) else next(iter(np.shape(value)), 0)) == count:
            part[key] = value[index]
    return part
