"""Many MuJoCo envs as rows of state, stepped in turn through one shared MjData."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from vmpo.envs.contacts import list_floor_contacts
from vmpo.envs.tasks import Task

_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
_BEFORE_CONTROLS = _STATE & (int(mujoco.mjtState.mjSTATE_CTRL) - 1)  # a row holds its parts in the order of their bits
# MuJoCo answers divergence by resetting itself, clock included. An episode's clock starts here,
# far above what one step adds, so that such a reset always shows as time going backwards.
_FIRST_TIME = 1000.0


class BatchedMujoco(VectorEnv):
    """Equal to gymnasium's sync vector env in observations, rewards and end flags.

    Its only info is `diverged`, [N]: MuJoCo found the simulation unstable during that step.
    """

    def __init__(self, env: gymnasium.Env, task: type[Task], num_envs: int) -> None:
        """`env` lends its model, data and settings. Several batches may share it."""
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.spec = env.spec
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        list_floor_contacts(env.unwrapped)
        self._task = task(env.unwrapped)
        self._model, self._data = self._task.env.model, self._task.env.data
        self.time_limit = env.spec.max_episode_steps if env.spec else None

        nq, nv = self._model.nq, self._model.nv
        self._states = np.zeros((num_envs, mujoco.mj_stateSize(self._model, _STATE)))
        self._controls = self._states[:, mujoco.mj_stateSize(self._model, _BEFORE_CONTROLS) :][:, : self._model.nu]
        self._rows = {"qpos": self._states[:, 1 : 1 + nq], "qvel": self._states[:, 1 + nq : 1 + nq + nv]}
        self._rows |= {name: np.zeros((num_envs, *getattr(self._data, name).shape)) for name in task.reads}
        self._copies = [(self._rows[name], getattr(self._data, name)) for name in task.reads]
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
        x_before, time_before = task.x(rows).copy(), self._states[:, 0].copy()

        self._controls[:] = actions
        self._advance(np.flatnonzero(live).tolist())
        self._steps += 1
        for row in np.flatnonzero(self._ended).tolist():
            self._reset_row(row)

        reward, terminated = task.outcome(rows, (task.x(rows) - x_before) / task.env.dt, actions)
        terminated, truncated = terminated & live, (self._steps >= (self.time_limit or np.inf)) & live
        diverged = (self._states[:, 0] < time_before) & live
        self._ended = terminated | truncated
        return task.observe(rows), np.where(live, reward, 0.0), terminated, truncated, {"diverged": diverged}

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the next step reset these envs."""
        self._ended |= mask

    def _advance(self, rows: list[int]) -> None:
        """The hot loop: all but `mj_step` is a copy."""
        model, data, states, copies = self._model, self._data, self._states, self._copies
        frames, needs_forces = self._task.env.frame_skip, "cfrc_ext" in self._rows
        for row in rows:
            state = states[row]
            mujoco.mj_setState(model, data, state, _STATE)
            mujoco.mj_step(model, data, frames)
            if needs_forces:
                mujoco.mj_rnePostConstraint(model, data)
            mujoco.mj_getState(model, data, state, _STATE)
            for kept, field in copies:
                kept[row] = field

    def _reset_row(self, row: int, seed: int | None = None) -> None:
        random = self._random[row]
        if seed is not None or random is None:
            random = self._random[row] = np.random.default_rng(seed)
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[:], self._data.qvel[:] = self._task.first_state(random)
        self._data.time = _FIRST_TIME
        mujoco.mj_forward(self._model, self._data)
        mujoco.mj_getState(self._model, self._data, self._states[row], _STATE)
        for kept, field in self._copies:
            kept[row] = field
        self._steps[row] = 0
