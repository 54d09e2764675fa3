"""A tiny task with a known answer, for the smoke test."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Echo(gymnasium.Env):
    """One step: repeat the number shown. The best return is 0, and ignoring it earns -0.4."""

    def __init__(self) -> None:
        self.observation_space = Box(-1.0, 1.0, (1,))
        self.action_space = Box(-1.0, 1.0, (1,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.shown, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.shown, -abs(float(action[0] - self.shown[0])), True, False, {}
