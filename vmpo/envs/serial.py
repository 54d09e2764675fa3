"""A batch of any gymnasium envs, which are one object each and step in turn."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from vmpo.data.checks import as_array
from vmpo.data.info import TaskInfo
from vmpo.data.spaces import Unstacked
from vmpo.envs.batch import BatchStep, EnvBatch
from vmpo.errors import EnvError

OLD_API = (
    "The env has the old Gym API. In gymnasium's, reset takes a seed and gives (observation, info), and step gives "
    "(observation, reward, terminated, truncated, info). Change the env, or name a factory that returns "
    "shimmy.GymV21CompatibilityV0(env=...)"
)
UNSTABLE = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]


class SerialEnvs(EnvBatch):
    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        self.envs, self.time_limit = envs, time_limit(envs[0])
        self._actions = batch_space(envs[0].action_space, len(envs))
        self._ended = np.zeros(len(envs), bool)
        self._infos: Sequence[Any] = ()
        self._simulated = isinstance(getattr(envs[0].unwrapped, "data", None), mujoco.MjData)

    def reset(self, seeds: Sequence[int]) -> Unstacked:
        outcomes = [_reset(env, seed=seed) for env, seed in zip(self.envs, seeds, strict=True)]
        observations, *_, self._infos = zip(*outcomes, strict=True)
        self._take_divergences()  # no step is to blame for these
        return Unstacked(observations)

    def step(self, actions: Any) -> BatchStep:
        outcomes = [
            _reset(env) if ended else _step(env, action)
            for env, action, ended in zip(self.envs, iterate(self._actions, actions), self._ended.tolist(), strict=True)
        ]
        observations, *scalars, self._infos = zip(*outcomes, strict=True)
        reward, terminated, truncated = map(np.array, scalars, (float, bool, bool))
        restarted, self._ended = self._ended, terminated | truncated
        return BatchStep(Unstacked(observations), reward, terminated, truncated, restarted, self._take_divergences())

    def end_episodes(self, mask: np.ndarray) -> None:
        self._ended |= mask

    def set_progress(self, progress: float) -> None:
        for env in self.envs:
            tell_progress(env, progress)

    def info_value(self, index: int, key: str) -> Any:
        return self.last_info(index).get(key)

    def last_info(self, index: int) -> Any:
        return self._infos[index] or {}

    def _take_divergences(self) -> np.ndarray:
        if self._simulated:
            return np.array([_take_warnings(env.unwrapped) for env in self.envs])
        return np.array([isinstance(info, TaskInfo) and info.diverged for info in self._infos])


def _reset(env: gymnasium.Env, **seed: Any) -> tuple[Any, float, bool, bool, Any]:
    """A reset, in the form of a step."""
    result = env.reset(**seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise EnvError(OLD_API)
    return result[0], 0.0, False, False, result[1]


def _step(env: gymnasium.Env, action: Any) -> tuple[Any, ...]:
    """As `env.step`, with a reward and flags that are one number each."""
    observation, reward, terminated, truncated, info = env.step(action)
    scalars = _scalar(reward, "a reward"), _scalar(terminated, "terminated"), _scalar(truncated, "truncated")
    return observation, *scalars, info


def tell_progress(env: Any, progress: float) -> None:
    """Call `set_progress` on the env and on each of its wrappers, wherever there is one."""
    if hasattr(env, "set_progress"):
        env.set_progress(progress)
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        tell_progress(env.env, progress)


def time_limit(env: gymnasium.Env) -> int | None:
    """Asked of the TimeLimit wrapper, because an env from a factory has no spec."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _scalar(value: Any, name: str) -> Any:
    if isinstance(value, float | int | np.generic | None):
        return value
    if (array := as_array(value)).size != 1:
        raise EnvError(f"the env's step gave {name} of shape {array.shape}. It must be one number")
    return array.item()


def _take_warnings(env: Any) -> bool:
    """Whether MuJoCo has found the simulation unstable since the last call.

    The counts are cleared and not compared: MuJoCo answers each divergence with a reset that leaves its count at 1.
    """
    counts = env.data.warning.number
    if unstable := bool(counts[UNSTABLE].any()):
        counts[UNSTABLE] = 0
    return unstable
