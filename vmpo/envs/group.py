"""Envs that step together, with their episodes kept account of."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from vmpo.config import EnvConfig
from vmpo.data.checks import check_categories, checked_parts, flat_mask
from vmpo.data.info import Logged
from vmpo.data.spaces import Observations, Spaces, Unstacked
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.info import read_info
from vmpo.envs.make import Envs, make_batches
from vmpo.envs.plain import PlainEnvs
from vmpo.envs.vector import VectorEnvs
from vmpo.errors import EnvError


class Step(NamedTuple):
    """One transition of each env. All are [B]."""

    reward: np.ndarray
    terminated: np.ndarray
    valid: np.ndarray  # a real step: neither a reset nor a fault
    finished: np.ndarray  # the episode ended by itself
    shortened: np.ndarray  # the episode reached `cut_at`
    staggered: np.ndarray  # the episode has a `cut_at`, reached or not
    faulted: np.ndarray
    fell_back: np.ndarray  # the lanes left this step to MuJoCo
    returns: np.ndarray  # of the episode so far
    lengths: np.ndarray


class Group:
    """`observations` and `first` always describe the row that the next step leaves."""

    def __init__(self, batches: Mapping[int, Envs], spaces: Spaces, seeds: list[int]) -> None:
        """`batches` has a vector env for each task. They take the columns in turn, so any piece holds a mixture."""
        self.batches, self.spaces, self.size = list(batches.values()), spaces, len(seeds)
        self._parts = [(envs, slice(turn, None, len(batches))) for turn, envs in enumerate(self.batches)]
        self.task = np.resize(list(batches), self.size)
        self.observations = spaces.empty(self.size)
        self.first = np.ones(self.size, bool)
        self.returns = np.zeros(self.size)
        self.lengths = np.zeros(self.size, int)
        self._resetting = np.zeros(self.size, bool)
        self.cut_at = np.full(self.size, np.inf)  # the length at which each current episode is cut
        self._shares = np.full(self.size, np.nan)  # for a cut that has to wait until the time limit is known
        for envs, columns in self._parts:
            self._store(envs, envs.reset(seed=[*seeds[columns]])[0], columns, self._resetting[columns])
        # An episode whose first observation is not finite is ended by the step that follows.
        self._spoilt = self._blank_what_is_not_finite()
        self._require_known_categories(~self._spoilt)

    @property
    def running(self) -> np.ndarray:
        """Which envs are within an episode that will not be cut, [B]."""
        return ~self.first & ~self._resetting & (self.cut_at == np.inf)

    def stagger(self, shares: np.ndarray) -> None:
        """Cut each first episode at its share of the time limit, so that the envs do not all reset together.

        An env that keeps its limit to itself shows it when it first truncates, and has its next episode cut.
        """
        for envs, columns in self._parts:
            if envs.time_limit:
                self.cut_at[columns] = np.floor(shares[columns] * envs.time_limit) + 1
            elif not isinstance(envs, VectorEnvs):
                self._shares[columns] = shares[columns]

    def step(self, actions: np.ndarray) -> Step:
        """Take the policy's actions, [B, A]."""
        reward, resetting = np.empty(self.size), self._resetting
        terminated, truncated, diverged, fell_back, restarted = np.empty((5, self.size), bool)
        for envs, columns in self._parts:
            legal = self.spaces.action.decode(actions[columns])
            raw, reward[columns], terminated[columns], truncated[columns], info = envs.step(legal)
            diverged[columns], fell_back[columns] = info.get("diverged", False), info.get("fell_back", False)
            restarted[columns] = info.get("restarted", resetting[columns])
            self._store(envs, raw, columns, (terminated[columns] | truncated[columns]) & ~restarted[columns])
        not_finite = self._blank_what_is_not_finite()
        self._require_known_categories(~not_finite & ~terminated)  # nothing reads what follows a termination
        bad_reward = ~(np.abs(reward) <= np.finfo(np.float32).max)
        faulted = ~resetting & (not_finite | bad_reward | diverged | self._spoilt)
        valid = ~resetting & ~faulted
        reward = np.where(valid, reward, 0.0)

        self.returns = np.where(self.first, 0.0, self.returns) + reward
        self.lengths = np.where(self.first, 0, self.lengths) + valid
        finished = valid & (terminated | truncated)
        shortened, staggered = valid & ~finished & (self.lengths >= self.cut_at), self.cut_at < np.inf
        for envs, columns in self._parts:
            envs.end_episodes((faulted | shortened)[columns])

        self.first, self._resetting = restarted, (resetting | finished | shortened | faulted) & ~restarted
        self._spoilt = restarted & not_finite
        self.cut_at[self._resetting] = np.inf
        if (timed_out := finished & ~terminated & (self._shares >= 0)).any():
            self.cut_at[timed_out] = np.floor(self._shares * self.lengths)[timed_out] + 1
            self._shares[timed_out] = np.nan
        return Step(
            reward,
            terminated & valid,
            valid,
            finished,
            shortened,
            staggered,
            faulted,
            fell_back & valid,
            self.returns,
            self.lengths,
        )

    def logged(self, marked: np.ndarray, keys: Sequence[str]) -> dict[int, Logged]:
        """What the last step's info holds in each env that is `marked` [B], by column."""
        return {
            columns.start + index * columns.step: read_info(envs.last_info(index), keys)
            for envs, columns in self._parts
            if isinstance(envs, PlainEnvs | VectorEnvs)
            for index in np.flatnonzero(marked[columns]).tolist()
        }

    def last_observations(self, marked: np.ndarray) -> Observations:
        """Of the episodes that are `marked` [B], where an env that resets in the same step has replaced them."""
        last = self.spaces.empty(self.size)
        for column in np.flatnonzero(marked).tolist():
            index, turn = divmod(column, len(self.batches))
            raw = cast(VectorEnvs, self.batches[turn]).last_observation(index)
            self.spaces.store(self._parts_of(Unstacked([raw]), 1), last.at(slice(column, column + 1)))
        return last.at(marked)

    def _store(self, envs: Any, raw: object, columns: slice, ended: np.ndarray) -> None:
        parts = self._parts_of(raw, len(ended))
        if leaf := self.spaces.mask_in_info:
            key, unused = leaf.path[0], np.ones(leaf.width)  # no action follows an episode's end
            try:
                masks = [
                    unused if over else flat_mask(self.spaces, envs.info_value(index, key))
                    for index, over in enumerate(ended)
                ]
            except ValueError as error:
                raise EnvError(
                    f"env.action_mask is {key!r}, which the observation lacks. In the info, {error}"
                ) from None
            parts.append(np.array(masks))
        self.spaces.store(parts, self.observations.at(columns))

    def _parts_of(self, raw: object, count: int) -> list[np.ndarray]:
        try:
            return checked_parts(self.spaces, raw, count)
        except ValueError as error:
            raise EnvError(f"the env left its own observation space: {error}") from None

    def _require_known_categories(self, rows: np.ndarray) -> None:
        try:
            check_categories(self.spaces, self.observations.vector, rows)
        except ValueError as error:
            raise EnvError(f"the env left its own observation space: {error}") from None

    def _blank_what_is_not_finite(self) -> np.ndarray:
        """Put zeros in place of such observations, and say which they were."""
        floats = [self.observations.vector, *(image for image in self.observations.images if image.dtype.kind == "f")]
        not_finite = ~np.all([np.isfinite(values.reshape(self.size, -1)).all(1) for values in floats], 0)
        for values in floats:
            values[not_finite] = 0
        return not_finite


def make_groups(
    config: EnvConfig, spaces: Spaces, sizes: list[int], seeds: list[int], opened: OpenEnvs, first_env: int = 0
) -> list[Group]:
    """A group of each size. A run's envs take the tasks in turn, and `first_env` is how many come before these."""
    tasks, borders = config.each_task(), np.cumsum(sizes)[:-1]
    dealt = np.split((first_env + np.arange(sum(sizes))) % len(tasks), borders)  # each env's task, by group
    # A task's batches are made together, since they share its model and its kernel.
    batches = [
        iter(make_batches(task, [int((own == index).sum()) for own in dealt if index in own], opened))
        for index, task in enumerate(tasks)
    ]
    return [
        Group({index: next(batches[index]) for index in own[: len(tasks)].tolist()}, spaces, own_seeds.tolist())
        for own, own_seeds in zip(dealt, np.split(seeds, borders), strict=True)
    ]
