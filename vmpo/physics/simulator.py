"""Many simulations stepped by a kernel, with MuJoCo for each step that the kernel flags for a fallback."""

from collections.abc import Sequence

import mujoco
import numpy as np

from vmpo.physics.kernel import Kernel
from vmpo.physics.serial import Rows, SerialSimulator, StepFlags


class LanesSimulator:
    """Has the interface of `SerialSimulator`. `reads` may name xpos and cfrc_ext, and `rows` are always float64."""

    def __init__(
        self, kernel: Kernel, model: mujoco.MjModel, data: mujoco.MjData, count: int, reads: Sequence[str]
    ) -> None:
        self._kernel, self._mujoco = kernel, SerialSimulator(model, data, kernel.frames, 1, reads)
        self._memory, self._fields = kernel.allocate(count)
        # Each array has two views: in whole blocks for the kernel, and without the last block's spare lanes.
        self._blocks = {name: np.zeros(self._fields[name].shape) for name in ("ctrl", *self._mujoco.rows)}
        self._blocks["qpos"][:] = model.qpos0
        self.rows: Rows = {name: each.reshape(-1, *each.shape[2:])[:count] for name, each in self._blocks.items()}
        self._ctrl = self.rows.pop("ctrl")
        level = kernel.model.level_coordinates
        self._level, self._directions = list(level), np.reshape(list(level.values()), (-1, 3))

    def start(self, row: int, qpos: np.ndarray, qvel: np.ndarray) -> None:
        self._mujoco.start(0, qpos, qvel)
        self._take_from_mujoco(row)

    def step(self, ctrl: np.ndarray, live: np.ndarray) -> StepFlags:
        """As `SerialSimulator.step`. Rows that are not live hold nothing of use afterwards."""
        blocks, fields = self._blocks, self._fields
        self._ctrl[:] = ctrl
        with np.errstate(over="ignore"):  # the kernel flags what float32 cannot hold
            for name in ("qpos", "qvel", "ctrl"):
                fields[name][:] = blocks[name]
        # A body hundreds of metres away would lose precision, so each step starts from the origin.
        away = blocks["qpos"][..., self._level]
        fields["qpos"][..., self._level] = 0
        self._kernel.run(self._memory)

        fell_back = (fields["fallback"] > 0).ravel()[: len(live)] & live
        flagged = np.flatnonzero(fell_back)
        before = self.rows["qpos"][flagged], self.rows["qvel"][flagged]
        for name in self.rows:
            blocks[name][:] = fields[name]
        with np.errstate(invalid="ignore"):
            blocks["qpos"][..., self._level] += away
            if "xpos" in blocks:
                blocks["xpos"][:, :, 1:] += (away @ self._directions)[:, :, None]

        diverged = np.zeros_like(live)
        for row, qpos, qvel in zip(flagged.tolist(), *before, strict=True):
            self._mujoco.start(0, qpos, qvel)
            diverged[row] = self._mujoco.step(self._ctrl[[row]], live[[row]]).diverged[0]
            self._take_from_mujoco(row)
        return StepFlags(diverged, fell_back)

    def _take_from_mujoco(self, row: int) -> None:
        for name, values in self._mujoco.rows.items():
            self.rows[name][row] = values[0]
