"""MuJoCo has had `mujoco.batch` since 3.17. Before that, this much of it serves gymnasium's tasks."""

import copy
from typing import Any

import mujoco
import numpy as np

from vmpo.errors import InputError

_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
_PARTS = ("time", "qpos", "qvel", "qacc_warmstart", "ctrl", "qfrc_applied", "xfrc_applied")


class Batch:
    """Only the rows. `MujocoBatch` steps them in turn."""

    models = None

    def __init__(self, model: mujoco.MjModel, nsim: int, nthread: int, persistent: bool) -> None:
        self.model, self.nsim, self.nthread, self.persistent = model, nsim, max(nthread, 1), persistent
        self.state, self.status = np.zeros((nsim, mujoco.mj_stateSize(model, _STATE))), np.zeros(nsim, np.int32)
        self.warning = np.zeros((nsim, int(mujoco.mjtWarning.mjNWARNING), 2), np.int32)
        self._template, self._arrays = mujoco.MjData(model), dict[str, np.ndarray]()
        for name in _PARTS:  # a row holds its parts in the order of their bits
            bit = int(getattr(mujoco.mjtState, f"mjSTATE_{name.removeprefix('qacc_').upper()}"))
            part = self.state[:, mujoco.mj_stateSize(model, _STATE & (bit - 1)) :][:, : mujoco.mj_stateSize(model, bit)]
            self._arrays[name] = part.reshape(nsim, *np.shape(getattr(self._template, name)))
        Batch.reset(self, None, -1, 0)

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(getattr(self._template, name, None), np.ndarray | float):
            return self.bind(name)
        raise InputError(f"Batch.{name} is not in MuJoCo {mujoco.__version__}. Most of Batch needs 3.17 or later")

    def bind(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = np.zeros((self.nsim, *getattr(self._template, name).shape))
        return self._arrays[name]

    def expand(self, name: Any) -> Any:
        raise InputError(f"expanded fields and named views need MuJoCo 3.17 or later, not {mujoco.__version__}")

    sensor = expand

    def reset(self, ids: np.ndarray | None, keyframe: Any, stage: int) -> None:
        ids = np.arange(self.nsim) if ids is None else ids
        for sim, key in np.broadcast(ids, keyframe):
            mujoco.mj_resetDataKeyframe(self.model, self._template, key)
            mujoco.mj_getState(self.model, self._template, self.state[sim], _STATE)
        self.warning[ids] = 0

    def get_model(self, sim: int, model: mujoco.MjModel | None = None) -> mujoco.MjModel:
        return model or copy.copy(self.model)
