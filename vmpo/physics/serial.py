"""Many simulations as rows of state, which MuJoCo itself steps in turn through one MjData."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

Rows = dict[str, np.ndarray]  # MjData's fields by name, each [N, ...]
_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
_BEFORE_CONTROLS = _STATE & (int(mujoco.mjtState.mjSTATE_CTRL) - 1)  # a row holds its parts in the order of their bits
# MuJoCo answers divergence by resetting itself, clock included. A simulation's clock starts here,
# far above what one step adds, so that such a reset always shows as time going backwards.
_FIRST_TIME = 1000.0


class StepFlags(NamedTuple):
    diverged: np.ndarray  # [N] MuJoCo found the simulation unstable
    fell_back: np.ndarray  # [N] a kernel left the step to MuJoCo


class SerialSimulator:
    """`rows` holds qpos, qvel and the fields in `reads`. One step is `frames` calls of `mj_step`."""

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, frames: int, count: int, reads: Sequence[str]
    ) -> None:
        self.model, self.data, self.frames = model, data, frames
        nq, nv = model.nq, model.nv
        self._states = np.zeros((count, mujoco.mj_stateSize(model, _STATE)))
        self._controls = self._states[:, mujoco.mj_stateSize(model, _BEFORE_CONTROLS) :][:, : model.nu]
        self.rows: Rows = {"qpos": self._states[:, 1 : 1 + nq], "qvel": self._states[:, 1 + nq : 1 + nq + nv]}
        self.rows |= {name: np.zeros((count, *getattr(data, name).shape)) for name in reads}
        self._copies = [(self.rows[name], getattr(data, name)) for name in reads]

    def start(self, row: int, qpos: np.ndarray, qvel: np.ndarray) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:], self.data.qvel[:], self.data.time = qpos, qvel, _FIRST_TIME
        mujoco.mj_forward(self.model, self.data)
        self._keep(row)

    def step(self, ctrl: np.ndarray, live: np.ndarray) -> StepFlags:
        """Step the `live` [N] rows under `ctrl` [N, nu]."""
        model, data, needs_forces = self.model, self.data, "cfrc_ext" in self.rows
        self._controls[:], time_before = ctrl, self._states[:, 0].copy()
        for row in np.flatnonzero(live).tolist():
            mujoco.mj_setState(model, data, self._states[row], _STATE)
            mujoco.mj_step(model, data, self.frames)
            if needs_forces:
                mujoco.mj_rnePostConstraint(model, data)
            self._keep(row)
        diverged = self._states[:, 0] < time_before
        self._states[diverged, 0] = _FIRST_TIME  # or a second divergence might not set the clock back
        return StepFlags(diverged, fell_back=np.zeros_like(diverged))

    def _keep(self, row: int) -> None:
        mujoco.mj_getState(self.model, self.data, self._states[row], _STATE)
        for kept, field in self._copies:
            kept[row] = field
