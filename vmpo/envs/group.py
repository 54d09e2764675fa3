"""Envs that step together, with their episodes kept account of."""

from typing import NamedTuple

import numpy as np

from vmpo.data.spaces import Spaces
from vmpo.envs.locomotion.batched import BatchedMujoco
from vmpo.envs.plain import PlainEnvs


class Step(NamedTuple):
    """One transition of each env. All are [B]."""

    reward: np.ndarray
    terminated: np.ndarray
    valid: np.ndarray  # a real step: neither a reset nor a fault
    finished: np.ndarray  # the episode ended by itself; the group's `returns` and `lengths` hold its sums
    shortened: np.ndarray  # the episode reached `cut_at`
    faulted: np.ndarray
    fell_back: np.ndarray  # the lanes left this step to MuJoCo


class Group:
    """`observations` and `first` always describe the row that the next step leaves."""

    def __init__(self, envs: BatchedMujoco | PlainEnvs, spaces: Spaces, seeds: list[int]) -> None:
        self.envs, self.spaces, self.size = envs, spaces, envs.num_envs
        self.observations = spaces.empty(self.size)
        self.first = np.ones(self.size, bool)
        self.returns = np.zeros(self.size)
        self.lengths = np.zeros(self.size, int)
        self._resetting = np.zeros(self.size, bool)
        self.cut_at = np.full(self.size, np.inf)  # the length at which each current episode is cut
        # An episode whose first observation is not finite is ended by the step that follows.
        self._spoilt = self._observe(envs.reset(seed=list(seeds))[0])

    def stagger(self, shares: np.ndarray) -> None:
        """Cut each first episode at its share of the time limit, so that the envs do not all reset together."""
        if self.envs.time_limit:
            self.cut_at = np.floor(shares * self.envs.time_limit) + 1

    def step(self, actions: np.ndarray) -> Step:
        """Take the policy's actions, [B, A]."""
        raw, reward, terminated, truncated, info = self.envs.step(self.spaces.action.decode(actions))
        resetting, not_finite = self._resetting, self._observe(raw)
        bad_reward = ~(np.abs(reward) <= np.finfo(np.float32).max)
        faulted = ~resetting & (not_finite | bad_reward | info["diverged"] | self._spoilt)
        valid = ~resetting & ~faulted
        reward = np.where(valid, reward, 0.0)

        self.returns = np.where(resetting, 0.0, self.returns + reward)
        self.lengths = np.where(resetting, 0, self.lengths + valid)
        finished = valid & (terminated | truncated)
        shortened = valid & ~finished & (self.lengths >= self.cut_at)
        self.envs.end_episodes(faulted | shortened)

        self.first, self._resetting = resetting, finished | shortened | faulted
        self._spoilt = resetting & not_finite
        self.cut_at[resetting] = np.inf
        fell_back = valid & info.get("fell_back", False)
        return Step(reward, terminated & valid, valid, finished, shortened, faulted, fell_back)

    def _observe(self, raw: object) -> np.ndarray:
        """Store the observations, with zeros for those that are not finite, and say which those were."""
        self.spaces.encode(raw, self.observations)
        not_finite = ~np.isfinite(self.observations.vector).all(1)
        self.observations.vector[not_finite] = 0
        return not_finite
