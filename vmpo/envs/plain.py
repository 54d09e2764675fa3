"""gymnasium's own vector env, with the two things that a group needs of it."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

_UNSTABLE = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]


class PlainEnvs(SyncVectorEnv):
    """Like `BatchedMujoco`, it can end an episode early, and its only info is `diverged`."""

    def __init__(self, makers: Sequence[Callable[[], gymnasium.Env]]) -> None:
        super().__init__(makers, copy=False, autoreset_mode=AutoresetMode.NEXT_STEP)
        self.time_limit = time_limit(self.envs[0])
        self._simulated = isinstance(getattr(self.envs[0].unwrapped, "data", None), mujoco.MjData)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observations, reward, terminated, truncated, _ = super().step(actions)
        diverged = np.zeros(self.num_envs, bool)
        if self._simulated:
            diverged[:] = [_unstable(env.unwrapped) for env in self.envs]
        return observations, reward, terminated, truncated, {"diverged": diverged}

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the next step reset these envs."""
        self._autoreset_envs |= mask

    def _add_info(self, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int) -> dict[str, Any]:
        # Nothing reads the infos, and stacking them is slow and fails on values that change shape.
        return vector_infos


def time_limit(env: gymnasium.Env) -> int | None:
    """Asked of the TimeLimit wrapper, because an env from a factory has no spec."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _unstable(env: Any) -> bool:
    return bool(env.data.warning.number[_UNSTABLE].any())
