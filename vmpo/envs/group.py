"""Envs that step together. A group stores their observations, and keeps account of their episodes and faults."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from vmpo.config import EnvConfig
from vmpo.data.checks import check_categories, parts_from_env
from vmpo.data.masks import flat_mask
from vmpo.data.spaces import Observations, Spaces, Unstacked
from vmpo.envs.backends import choose_backend
from vmpo.envs.batch import EnvBatch
from vmpo.envs.closing import OpenEnvs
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

    def __init__(self, batches: Mapping[int, EnvBatch], spaces: Spaces, seeds: list[int], progress: float = 1) -> None:
        """`batches` has one for each task. They take the columns in turn, so any piece of a round holds a mixture."""
        self.batches, self.spaces, self.size = list(batches.values()), spaces, len(seeds)
        self._placed = [(envs, slice(turn, None, len(batches))) for turn, envs in enumerate(self.batches)]
        self.task = np.resize(list(batches), self.size)
        self.observations = spaces.layout.empty(self.size)
        # By column, the last observation of each episode that the last step both truncated and restarted.
        self.last_observations: dict[int, Observations] = {}
        self.first = np.ones(self.size, bool)
        self.returns = np.zeros(self.size)
        self.lengths = np.zeros(self.size, int)
        self._resetting = np.zeros(self.size, bool)
        self.cut_at = np.full(self.size, np.inf)  # the length at which each current episode is cut
        self._shares = np.full(self.size, np.nan)  # for a cut that has to wait until the time limit is known
        self._progress = np.nan
        self.set_progress(progress)
        for envs, columns in self._placed:
            self._store(envs, envs.reset(seeds[columns]), columns, ended=self._resetting[columns])
        # An episode whose first observation is not finite is ended by the step that follows.
        self._began_not_finite = self._check(self.observations, terminated=self._resetting)

    @property
    def running(self) -> np.ndarray:
        """Which envs are within an episode that will not be cut, [B]."""
        return ~self.first & ~self._resetting & (self.cut_at == np.inf)

    def set_progress(self, progress: float) -> None:
        """Tell the envs the share of the budget that is spent, if it has changed."""
        if progress != self._progress:
            self._progress = float(progress)
            for envs in self.batches:
                envs.set_progress(self._progress)

    def stagger(self, shares: np.ndarray) -> None:
        """Cut each first episode at its share of the time limit, so that the envs do not all reset together.

        An env that keeps its limit to itself shows it when it first truncates, and has its next episode cut.
        """
        for envs, columns in self._placed:
            if envs.can_end_episodes and envs.time_limit:
                self.cut_at[columns] = np.floor(shares[columns] * envs.time_limit) + 1
            elif envs.can_end_episodes:
                self._shares[columns] = shares[columns]

    def step(self, actions: np.ndarray) -> Step:
        """Take the policy's actions, [B, A]."""
        reward, resetting, last = np.empty(self.size), self._resetting, {}
        terminated, truncated, restarted, diverged, fell_back = np.empty((5, self.size), bool)
        for envs, columns in self._placed:
            step = envs.step(self.spaces.action.decode(actions[columns]))
            reward[columns], terminated[columns], truncated[columns] = step.reward, step.terminated, step.truncated
            restarted[columns], diverged[columns], fell_back[columns] = step.restarted, step.diverged, step.fell_back
            self._store(envs, step.observations, columns, ended=((terminated | truncated) & ~restarted)[columns])
            for index, raw in step.last_observations.items():
                last[range(self.size)[columns][index]] = self._stored_alone(raw)
        not_finite = self._check(self.observations, terminated)
        faulted = not_finite | ~(np.abs(reward) <= np.finfo(np.float32).max) | diverged | self._began_not_finite
        for column, observation in last.items():
            faulted[column] |= self._check(observation, terminated[[column]]).item()
        faulted &= ~resetting
        valid = ~resetting & ~faulted
        reward = np.where(valid, reward, 0.0)

        self.returns = np.where(self.first, 0.0, self.returns) + reward
        self.lengths = np.where(self.first, 0, self.lengths) + valid
        finished = valid & (terminated | truncated)
        shortened, staggered = valid & ~finished & (self.lengths >= self.cut_at), self.cut_at < np.inf
        for envs, columns in self._placed:
            envs.end_episodes((faulted | shortened)[columns])

        self.first, self._resetting = restarted, (resetting | finished | shortened | faulted) & ~restarted
        self._began_not_finite = restarted & not_finite
        self.last_observations = {column: each for column, each in last.items() if finished[column]}
        self.cut_at[self._resetting] = np.inf
        if (timed_out := finished & ~terminated & (self._shares >= 0)).any():
            self.cut_at[timed_out] = np.floor(self._shares * self.lengths)[timed_out] + 1
            self._shares[timed_out] = np.nan
        terminated, fell_back = terminated & valid, fell_back & valid
        return Step(
            reward, terminated, valid, finished, shortened, staggered, faulted, fell_back, self.returns, self.lengths
        )

    def last_infos(self, marked: np.ndarray) -> dict[int, Any]:
        """The last step's info of each env that is `marked` [B], by column. The next step may change them."""
        return {
            range(self.size)[columns][index]: envs.last_info(index)
            for envs, columns in self._placed
            for index in np.flatnonzero(marked[columns]).tolist()
        }

    def _store(self, envs: EnvBatch, raw: object, columns: slice, ended: np.ndarray) -> None:
        """Keep a batch's observations, with any action masks from its info. An env that has `ended` needs no mask."""
        with _blaming_the_env():
            parts = parts_from_env(self.spaces.leaves, raw, len(ended))
        if leaf := self.spaces.mask_in_info:
            key, parts[leaf] = leaf.path[0], np.ones((len(ended), leaf.width))
            with _blaming_the_env(f"env.action_mask is {key!r}, which the observation lacks. In the info,"):
                for index in np.flatnonzero(~ended).tolist():
                    parts[leaf][index] = flat_mask(self.spaces.action, envs.info_value(index, key))
        self.spaces.layout.store(parts, self.observations.at(columns))

    def _stored_alone(self, raw: object) -> Observations:
        stored = self.spaces.layout.empty(1)
        with _blaming_the_env():
            self.spaces.layout.store(parts_from_env(self.spaces.leaves, Unstacked([raw]), 1), stored)
        return stored

    def _check(self, observations: Observations, terminated: np.ndarray) -> np.ndarray:
        """Put zeros in place of observations that are not finite, and return which they were, [N]."""
        floats = [observations.vector, *(image for image in observations.images if image.dtype.kind == "f")]
        not_finite = np.zeros(len(terminated), bool)
        if not all(np.isfinite(values).all() for values in floats):  # which is quicker than row by row
            not_finite = ~np.all([np.isfinite(values.reshape(len(values), -1)).all(1) for values in floats], 0)
            for values in floats:
                values[not_finite] = 0
        with _blaming_the_env():  # nothing reads what follows a termination, so it may be anything
            check_categories(self.spaces.layout, observations.vector, ~not_finite & ~terminated)
        return not_finite


@contextmanager
def _blaming_the_env(problem: str = "the env left its own observation space:") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise EnvError(f"{problem} {error}") from None


def make_groups(
    config: EnvConfig,
    spaces: Spaces,
    sizes: list[int],
    seeds: list[int],
    opened: OpenEnvs,
    first_env: int = 0,
    progress: float = 1,
    threads: int = 1,
) -> list[Group]:
    """A group of each size. A run's envs take the tasks in turn, and `first_env` is how many come before these."""
    tasks, borders = config.each_task(), np.cumsum(sizes)[:-1]
    dealt = np.split((first_env + np.arange(sum(sizes))) % len(tasks), borders)  # each env's task, by group
    # A task's batches are made together, since they share its model and its kernel.
    batches = []
    for index, task in enumerate(tasks):
        counts = [int((own == index).sum()) for own in dealt if index in own]
        batches.append(iter(choose_backend(task, threads=threads).make(task, counts, opened)))
    return [
        Group({index: next(batches[index]) for index in own[: len(tasks)].tolist()}, spaces, some.tolist(), progress)
        for own, some in zip(dealt, np.split(seeds, borders), strict=True)
    ]
