"""Atari through ALE's own vector env, where that plays the game that gymnasium's wrappers describe."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from vmpo.config import EnvConfig

_WRAPPERS = ["gymnasium.wrappers.AtariPreprocessing", "gymnasium.wrappers.FrameStackObservation"]
_GAME_KEYS = {"frameskip", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
_PREPROCESSING = {"noop_max": 30, "frame_skip": 4, "screen_size": 84}  # gymnasium's defaults


def ale_settings(config: EnvConfig) -> dict[str, Any] | None:
    """The arguments of `gymnasium.make_vec` for this env, or None if it asks for anything that ALE's lacks."""
    if not config.id.startswith("ALE/") or [each.path.replace(":", ".") for each in config.wrappers] != _WRAPPERS:
        return None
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
        return None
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


class AtariEnvs:
    """Like `PlainEnvs`, it can end an episode early."""

    time_limit = None  # ALE's own is half an hour of play, which is no guide to an episode's length

    def __init__(self, settings: dict[str, Any], count: int) -> None:
        import ale_py  # an extra

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._envs = gymnasium.make_vec(num_envs=count, num_threads=1, **settings)  # a sampler has one core
        self._cut = np.zeros(count, bool)

    def reset(self, *, seed: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        return self._envs.reset(seed=np.array(seed))  # type: ignore[arg-type]

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observations, reward, terminated, truncated, _ = self._envs.step(actions)
        if self._cut.any():
            observations = self._envs.reset(options={"reset_mask": self._cut})[0]
            self._cut = np.zeros_like(self._cut)
        return observations, reward, terminated, truncated, {}

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the next step reset these envs."""
        self._cut |= mask

    def close(self) -> None:
        self._envs.close()
