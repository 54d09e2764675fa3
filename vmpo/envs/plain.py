"""Any gymnasium env, one object each, stepped in turn."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from vmpo.data.checks import as_array
from vmpo.data.spaces import Unstacked
from vmpo.errors import EnvError

OLD_API = (
    "The env has the old Gym API. In gymnasium's, reset takes a seed and gives (observation, info), and step gives "
    "(observation, reward, terminated, truncated, info). Change the env, or name a factory that returns "
    "shimmy.GymV21CompatibilityV0(env=...)"
)
_UNSTABLE = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]


class PlainEnvs:
    """Like `BatchedMujoco`, it resets an env in the step after its episode ends, and its info has `diverged`."""

    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        self.envs, self.time_limit = envs, time_limit(envs[0])
        self._actions = batch_space(envs[0].action_space, len(envs))
        self._ended = np.zeros(len(envs), bool)
        self._infos: Sequence[Any] = ()
        self._simulated = isinstance(getattr(envs[0].unwrapped, "data", None), mujoco.MjData)

    def reset(self, *, seed: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        seen, self._infos = zip(*(reset(env, seed=own) for env, own in zip(self.envs, seed, strict=True)), strict=True)
        self._take_divergences()  # no step is to blame for these
        return Unstacked(seen), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        outcomes = [
            _restart(env) if ended else step(env, action)
            for env, action, ended in zip(self.envs, iterate(self._actions, actions), self._ended.tolist(), strict=True)
        ]
        seen, *scalars, self._infos = zip(*outcomes, strict=True)
        reward, terminated, truncated = map(np.array, scalars, (float, bool, bool))
        self._ended = terminated | truncated
        info = self._take_divergences()
        return Unstacked(seen), reward, terminated, truncated, info

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the next step reset these envs."""
        self._ended |= mask

    def info_value(self, index: int, key: str) -> Any:
        return self.last_info(index).get(key)

    def last_info(self, index: int) -> Any:
        """One env's own, from its last step or reset."""
        return self._infos[index] or {}

    def _take_divergences(self) -> dict[str, list[bool]]:
        return {"diverged": [_take_warnings(env.unwrapped) for env in self.envs]} if self._simulated else {}


def reset(env: gymnasium.Env, **seed: int) -> tuple[Any, Any]:
    """As `env.reset`."""
    result = env.reset(**seed)  # type: ignore[arg-type]
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise EnvError(OLD_API)
    return result


def _restart(env: gymnasium.Env) -> tuple[Any, float, bool, bool, Any]:
    """A reset, in the form of a step."""
    seen, info = reset(env)
    return seen, 0.0, False, False, info


def step(env: gymnasium.Env, action: Any) -> tuple[Any, float, bool, bool, Any]:
    """As `env.step`, with a reward and flags that are one number each."""
    seen, reward, terminated, truncated, info = env.step(action)
    return seen, _scalar(reward, "a reward"), _scalar(terminated, "terminated"), _scalar(truncated, "truncated"), info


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
    if unstable := bool(counts[_UNSTABLE].any()):
        counts[_UNSTABLE] = 0
    return unstable
