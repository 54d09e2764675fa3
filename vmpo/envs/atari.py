"""Atari through ALE's own vector env, when it can do the same as the gymnasium wrappers in the config."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from vmpo.config import EnvConfig
from vmpo.envs.batch import BatchStep
from vmpo.envs.vector import VectorEnvs

_WRAPPERS = ["gymnasium.wrappers.AtariPreprocessing", "gymnasium.wrappers.FrameStackObservation"]
_GAME_KEYS = {"frameskip", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
_PREPROCESSING = {"noop_max": 30, "frame_skip": 4, "screen_size": 84}  # gymnasium's defaults


def ale_settings(config: EnvConfig) -> dict[str, Any]:
    """The arguments of `gymnasium.make_vec` for this env, or none if it asks for anything that ALE's lacks."""
    if not config.id.startswith("ALE/") or [each.path.replace(":", ".") for each in config.wrappers] != _WRAPPERS:
        return {}
    frames, stack = _PREPROCESSING | config.wrappers[0].kwargs, config.wrappers[1].kwargs
    if not (
        config.kwargs.keys() <= _GAME_KEYS
        and not (config.own_info_keys or config.action_mask)
        and config.kwargs.get("frameskip") == 1
        and frames.keys() == _PREPROCESSING.keys()
        and all(type(value) is int for value in frames.values())
        and config.kwargs.get("max_num_frames_per_episode") != 0  # no limit, which ALE's vector env takes for 0
        and stack.keys() == {"stack_size", "padding_type"}
        and stack["padding_type"] == "zero"
    ):
        return {}
    return config.kwargs | {
        "id": config.id,
        "full_action_space": bool(config.kwargs.get("full_action_space")),
        "noop_max": frames["noop_max"],
        "frameskip": frames["frame_skip"],
        "maxpool": frames["frame_skip"] > 1,
        "img_height": frames["screen_size"],
        "img_width": frames["screen_size"],
        "stack_num": stack["stack_size"],
        "reward_clipping": False,
        "use_fire_reset": False,
    }


def make_ale(config: EnvConfig, count: int) -> VectorEnv:
    import ale_py  # an extra

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gymnasium.make_vec(num_envs=count, num_threads=1, **ale_settings(config))  # a sampler has one core


class AtariEnvs(VectorEnvs):
    """ALE's vector env takes a seed for each env, and can reset only some of them."""

    can_end_episodes = True

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._cut = np.zeros(env.num_envs, bool)

    def reset(self, seeds: Sequence[int]) -> Any:
        return self.env.reset(seed=np.array(seeds))[0]  # type: ignore[arg-type]

    def step(self, actions: np.ndarray) -> BatchStep:
        step = super().step(actions)
        if not self._cut.any():
            return step
        cut, self._cut, self._ended = self._cut, np.zeros_like(self._cut), self._ended & ~self._cut
        observations, _ = self.env.reset(options={"reset_mask": cut})
        return step._replace(observations=observations, restarted=step.restarted | cut)

    def end_episodes(self, mask: np.ndarray) -> None:
        self._cut |= mask
