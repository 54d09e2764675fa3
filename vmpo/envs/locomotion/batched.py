"""Many envs of one MuJoCo task, as rows of one simulator."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from vmpo.envs.locomotion.contacts import list_ground_contacts
from vmpo.envs.locomotion.tasks import Task
from vmpo.physics.kernel import Kernel
from vmpo.physics.serial import SerialSimulator
from vmpo.physics.simulator import LanesSimulator


class BatchedMujoco(VectorEnv):
    """Equal to gymnasium's sync vector env in observations, rewards and end flags: with a kernel, to its precision.

    Its info has `diverged`, [N]: MuJoCo found the simulation unstable during that step. With a kernel it also
    has `fell_back`, [N]: the kernel doubted that step, so MuJoCo took it.
    """

    def __init__(self, env: gymnasium.Env, task: type[Task], num_envs: int, kernel: Kernel | None = None) -> None:
        """`env` lends its model, data and settings. Several batches may share it."""
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.spec = env.spec
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        list_ground_contacts(env.unwrapped)
        self._task = task(env.unwrapped)
        self._model, data = self._task.env.model, self._task.env.data
        self.time_limit = env.spec.max_episode_steps if env.spec else None

        self._simulator = (
            LanesSimulator(kernel, self._model, data, num_envs, task.reads)
            if kernel
            else SerialSimulator(self._model, data, self._task.env.frame_skip, num_envs, task.reads)
        )
        self._rows = self._simulator.rows
        self._random: list[np.random.Generator | None] = [None] * num_envs
        self._steps = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is None:
            seed = [None] * self.num_envs
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
        if len(seeds) != self.num_envs:
            raise ValueError(f"got {len(seeds)} seeds for {self.num_envs} envs")
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        for row in np.flatnonzero(mask).tolist():
            self._reset_row(row, seeds[row])
        self._ended[mask] = False
        return self._task.observe(self._rows), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        if actions.shape != self.action_space.shape:
            raise ValueError(f"actions have shape {actions.shape}, not {self.action_space.shape}")
        if self._random[0] is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        task, rows, live = self._task, self._rows, ~self._ended
        x_before = task.x(rows).copy()
        info = self._simulator.step(actions, live)
        self._steps += 1
        for row in np.flatnonzero(self._ended).tolist():
            self._reset_row(row)

        reward, terminated = task.outcome(rows, (task.x(rows) - x_before) / task.env.dt, actions)
        terminated, truncated = terminated & live, (self._steps >= (self.time_limit or np.inf)) & live
        self._ended = terminated | truncated
        return task.observe(rows), np.where(live, reward, 0.0), terminated, truncated, info

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the next step reset these envs."""
        self._ended |= mask

    def _reset_row(self, row: int, seed: int | None = None) -> None:
        random = self._random[row]
        if seed is not None or random is None:
            random = self._random[row] = np.random.default_rng(seed)
        self._simulator.start(row, *self._task.first_state(random))
        self._steps[row] = 0
