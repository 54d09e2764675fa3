"""Many envs of one MuJoCo task, as rows of one simulator."""

from collections.abc import Sequence

import gymnasium
import numpy as np

from vmpo.envs.batch import BatchStep, EnvBatch
from vmpo.envs.locomotion.contacts import list_ground_contacts
from vmpo.envs.locomotion.tasks import Locomotion
from vmpo.physics.kernel import Kernel
from vmpo.physics.serial import SerialSimulator
from vmpo.physics.simulator import LanesSimulator


class LocomotionEnvs(EnvBatch):
    """Equal to gymnasium's envs in observations, rewards and end flags. With a kernel, that holds to its precision."""

    def __init__(self, env: gymnasium.Env, task: type[Locomotion], count: int, kernel: Kernel | None = None) -> None:
        """`env` lends its model, data and settings. Several batches may share it."""
        list_ground_contacts(env.unwrapped)
        self.env, self.count, self.task, self.in_lanes = env, count, task(env.unwrapped), kernel is not None
        self.time_limit = env.spec.max_episode_steps if env.spec else None
        model, data = self.task.env.model, self.task.env.data
        self.simulator = (
            LanesSimulator(kernel, model, data, count, task.reads)
            if kernel
            else SerialSimulator(model, data, self.task.env.frame_skip, count, task.reads)
        )
        self._random: list[np.random.Generator | None] = [None] * count
        self._steps = np.zeros(count, int)
        self._ended = np.zeros(count, bool)

    def reset(self, seeds: Sequence[int | None], mask: np.ndarray | None = None) -> np.ndarray:
        """With a `mask` [N], only those envs. A seed of None keeps the env's random stream."""
        for row in range(self.count) if mask is None else np.flatnonzero(mask).tolist():
            self._reset_row(row, seeds[row])
        return self.task.observe(self.simulator.rows)

    def step(self, actions: np.ndarray) -> BatchStep:
        if self._random[0] is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        task, rows, live = self.task, self.simulator.rows, ~self._ended
        x_before = task.x(rows).copy()
        diverged, fell_back = self.simulator.step(actions, live)
        self._steps += 1
        for row in np.flatnonzero(self._ended).tolist():
            self._reset_row(row)

        reward, terminated = task.outcome(rows, (task.x(rows) - x_before) / task.env.dt, actions)
        terminated, truncated = terminated & live, (self._steps >= (self.time_limit or np.inf)) & live
        self._ended = terminated | truncated
        reward = np.where(live, reward, 0.0)
        return BatchStep(task.observe(rows), reward, terminated, truncated, ~live, diverged, fell_back)

    def end_episodes(self, mask: np.ndarray) -> None:
        self._ended |= mask

    def _reset_row(self, row: int, seed: int | None = None) -> None:
        random = self._random[row]
        if seed is not None or random is None:
            random = self._random[row] = np.random.default_rng(seed)
        self.simulator.start(row, *self.task.first_state(random))
        self._steps[row], self._ended[row] = 0, False
