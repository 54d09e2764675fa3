"""A kernel is handed out only once it has agreed with `mj_step`, on this machine and with this MuJoCo."""

import pickle
from functools import lru_cache

import mujoco
import numpy as np

from vmpo.physics.compiler import Cpu
from vmpo.physics.kernel import REPORTS, Kernel
from vmpo.physics.serial import SerialSimulator
from vmpo.physics.simulator import LanesSimulator

# Gaps are relative to a field's largest number, or to 1. A few steps may miss: MuJoCo's own solver stops short
# at times, and rounding can move the start of a contact by a whole frame.
TOLERANCES = {"float32": 1e-3, "float64": 1e-7}
_MOST_MISSES = 0.02
_SIMULATIONS, _STEPS, _MOST_FALLING_FRAMES = 8, 40, 5000


class MismatchError(Exception):
    """The kernel's steps are not MuJoCo's."""


def checked_kernel(model: mujoco.MjModel, frames: int, precision: str) -> Kernel:
    """Compile a kernel and check it against MuJoCo. `support.objection` must have accepted the model."""
    kernel = _compiled(pickle.dumps(model), frames, precision, Cpu.host())
    if (misses := np.mean(~(_gaps(kernel, model) <= TOLERANCES[precision]))) > _MOST_MISSES:
        raise MismatchError(f"{misses:.0%} of the kernel's {precision} test steps differ from MuJoCo's")
    return kernel


@lru_cache(maxsize=16)
def _compiled(pickled_model: bytes, frames: int, precision: str, cpu: Cpu) -> Kernel:
    return Kernel(pickle.loads(pickled_model), frames, precision, cpu)


def _landed(model: mujoco.MjModel, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A state on the ground, however high the model starts: contacts are where float32 can fail."""
    data = mujoco.MjData(model)
    data.qpos += random.uniform(-0.1, 0.1, model.nq)
    data.qvel += random.normal(0, 0.5, model.nv)
    for _ in range(_MOST_FALLING_FRAMES):
        mujoco.mj_step(model, data)
        if (model.geom_bodyid[data.contact.geom] == 0).any():
            break
    return data.qpos.copy(), data.qvel.copy()


def _gaps(kernel: Kernel, model: mujoco.MjModel) -> np.ndarray:
    """The gap of each step under random controls. Motion is chaotic, so every step starts from MuJoCo's state."""
    random, data, live = np.random.default_rng(0), mujoco.MjData(model), np.ones(_SIMULATIONS, bool)
    exact = SerialSimulator(model, data, kernel.frames, _SIMULATIONS, REPORTS)
    lanes = LanesSimulator(kernel, model, data, _SIMULATIONS, REPORTS)
    for row in range(_SIMULATIONS):
        exact.start(row, *_landed(model, random))
    gaps = np.zeros((_STEPS, _SIMULATIONS))
    for step, ctrl in enumerate(random.normal(0, 0.6, (_STEPS, _SIMULATIONS, model.nu))):
        for name in ("qpos", "qvel"):
            lanes.rows[name][:] = exact.rows[name]
        lanes.step(ctrl, live)
        exact.step(ctrl, live)
        for name, values in exact.rows.items():
            gap, size = (abs(each).reshape(_SIMULATIONS, -1).max(1) for each in (lanes.rows[name] - values, values))
            gaps[step] = np.maximum(gaps[step], gap / np.maximum(size, 1))
    return gaps
