"""A `Task` as a batch of envs."""

import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from vmpo.data.info import TaskInfo
from vmpo.envs.batch import BatchStep, EnvBatch
from vmpo.envs.robots.returned import Returned
from vmpo.envs.robots.task import Task
from vmpo.envs.serial import UNSTABLE
from vmpo.errors import EnvError
from vmpo.physics.batch import Batch
from vmpo.physics.kernel import Uses
from vmpo.physics.solver import Inputs

_NO_USES = Uses()
_REHEARSED = 5  # envs: a number that few arrays have as their other side, so that a transposed one shows


class TaskEnvs(EnvBatch):
    def __init__(
        self,
        task: Task,
        count: int,
        physics: str = "mujoco",
        precision: str = "float32",
        uses: Uses = _NO_USES,
        nthread: int = 1,
    ) -> None:
        """`uses` are those of a rehearsal, so that one kernel serves from the first step on."""
        self.task, self.count, self._returned = task, count, Returned(task, count)
        self.sim = Batch(self._returned.model(), count, nthread, precision, physics)
        self.sim.read_as(uses)
        self._steps, self._ended, self._has_begun = np.zeros(count, int), np.zeros(count, bool), False
        self._terms = defaultdict[str, np.ndarray](partial(np.zeros, count))  # summed over each episode
        self._info: Mapping[str, np.ndarray] | None = None  # of the last step, once it is asked for

    @property
    def action_space(self) -> gymnasium.Space:
        return self.task.action_space or gymnasium.spaces.Box(-1, 1, (self.sim.model.nu,))

    def reset(self, seeds: Sequence[int | None], mask: np.ndarray | None = None) -> Any:
        """With a `mask` [N], only those envs. A seed of None keeps the random stream."""
        observations = self.reset_without_compiling(seeds, mask)
        self.in_lanes = self.sim.in_lanes  # which compiles now, and not within a step
        return observations

    def reset_without_compiling(self, seeds: Sequence[int | None], mask: np.ndarray | None = None) -> Any:
        ids = np.arange(self.count) if mask is None else np.flatnonzero(mask)
        self.task.reseed(ids, [seeds[index] for index in ids.tolist()])
        if not self._has_begun:
            self.task.setup(self.sim)
            self.time_limit, self._has_begun = self._returned.time_limit(), True
        self._start(ids)
        return self._returned.observations(self.task.observe(self.sim), np.ones(self.count, bool))

    def step(self, actions: Any) -> BatchStep:
        if not self._has_begun:
            raise gymnasium.error.ResetNeeded("call reset before step")
        task, sim, returned, live = self.task, self.sim, self._returned, ~self._ended
        task.act(sim, actions)
        # The task is not to blame for the caller's NaN, nor for what follows a divergence.
        judged = live & np.isfinite(actions).reshape(self.count, -1).all(1) if _has_nan(actions) else live
        returned.require_finite(
            "act", {f"sim.{name}": sim.bound[name] for name in Inputs._fields if name in sim.bound}, judged
        )
        sim.step(live, task.frame_skip)
        diverged, fell_back = self._take_divergences(), sim.fell_back & live
        judged, self._info = judged & ~diverged, None
        self._steps += 1

        reward, terms = returned.reward(task.reward(sim, actions), judged)
        for name, values in terms.items():
            self._terms[name] += values
        terminated = returned.flags(task.terminated(sim)) & live
        truncated = (self._steps >= (self.time_limit or np.inf)) & live
        # Only now, so that nothing of this step stays in what the task remembers of the new episodes.
        self._start(np.flatnonzero(~live))
        self._ended = terminated | truncated
        observations = returned.observations(task.observe(sim), judged | ~live)
        return BatchStep(observations, np.where(live, reward, 0.0), terminated, truncated, ~live, diverged, fell_back)

    def end_episodes(self, mask: np.ndarray) -> None:
        self._ended |= mask

    def set_progress(self, progress: float) -> None:
        self.task.progress = progress

    def last_info(self, index: int) -> TaskInfo:
        if self._info is None:
            self._info = self._returned.info(self.task.info(self.sim))
        if self._ended[index]:  # within an episode, a mean over no steps may well be 0 / 0
            self._returned.require_finite("info", self._info, np.arange(self.count) == index)
        own = [{name: values[index].item() for name, values in each.items()} for each in (self._info, self._terms)]
        return TaskInfo(*own)

    def _take_divergences(self) -> np.ndarray:
        """MuJoCo answers each with a reset, and counts from 1 again. So the counts are cleared and not compared."""
        if not self.sim.warning.any():
            return np.zeros(self.count, bool)
        diverged, self.sim.warning[:] = self.sim.warning[:, UNSTABLE, 1].any(1), 0
        return diverged

    def _start(self, ids: np.ndarray) -> None:
        if not len(ids):
            return
        sim = self.sim
        sim.reset(ids)
        self.task.reset(sim, ids, self.task.rng)
        written = {"the simulation's state": sim.state[ids]} | {
            name: sim.expanded(name)[ids] for name in sim.uses.expanded
        }
        self._returned.require_finite("reset", written, np.ones(len(ids), bool))
        sim.set_const(ids)
        sim.forward(ids)
        self._steps[ids], self._ended[ids], self._info = 0, False, None
        for sums in self._terms.values():
            sums[ids] = 0


def rehearse(task: Task, physics: str) -> tuple[Uses, str]:
    """Call each of a task's methods. Returns what they read and expand, and why that rules out lanes, if it does."""
    envs = TaskEnvs(task, _REHEARSED)
    as_given = pickle.dumps(envs.sim.model)
    envs.reset(range(_REHEARSED))
    actions = gymnasium.vector.utils.batch_space(envs.action_space, _REHEARSED)
    actions.seed(0)
    envs.end_episodes(np.arange(_REHEARSED) % 2 == 1)
    envs.step(actions.sample())
    envs.last_info(0)
    if pickle.dumps(envs.sim.model) != as_given:
        raise EnvError(
            f"{type(task).__name__} writes to its MjModel, which has no effect once the simulations are made. "
            "Make that change within its method model, or write to sim.expand(name) for a value in each env"
        )
    return envs.sim.uses, "env.physics is mujoco" if physics == "mujoco" else envs.sim.why_not_lanes(physics)


def _has_nan(actions: Any) -> bool:
    return isinstance(actions, np.ndarray) and not np.isfinite(actions.sum())
