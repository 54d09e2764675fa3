"""The contract of a batch of envs. `backends.py` chooses which kind of batch steps an env."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class BatchStep(NamedTuple):
    """What N envs did in one step."""

    observations: Any  # raw, as a gymnasium vector env gives them, or `Unstacked`
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    truncated: np.ndarray  # [N]
    restarted: np.ndarray  # [N] the env was reset, so its observation is an episode's first
    diverged: np.ndarray | bool = False  # [N] the simulation was unstable
    fell_back: np.ndarray | bool = False  # [N] the lanes left this step to MuJoCo
    # By env, the raw last observation of an episode that was truncated and restarted in this same step.
    last_observations: Mapping[int, Any] = {}


class EnvBatch(Protocol):
    """N envs of one task, which reset themselves. A subclass inherits the defaults.

    After an episode's last observation, the next step ignores that env's action and resets it, with a reward of 0
    and no end flag. A batch may instead reset in the step that ends the episode, if it gives `last_observations`.
    """

    time_limit: int | None = None  # of an episode, in steps, if it is known
    can_end_episodes: bool = True  # if not, an env plays on after `end_episodes`, and those steps go unused

    def reset(self, seeds: Sequence[int]) -> Any:
        """Start every env from its seed, and return the observations."""

    def step(self, actions: Any) -> BatchStep:
        """`actions` are legal, and batched as a gymnasium vector env takes them."""

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the next step reset the envs that `mask` [N] marks."""

    def set_progress(self, progress: float) -> None:
        """Pass on the share of the budget that is spent, for a curriculum. It is called before the first reset too."""
        return None

    def info_value(self, index: int, key: str) -> Any:
        """What the info that came with one env's present observation holds under `key`, such as an action mask."""
        return None

    def last_info(self, index: int) -> Any:
        """The info of one env's last step, from which `env.log` is read."""
        return {}
