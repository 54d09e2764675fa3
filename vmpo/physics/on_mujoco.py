"""Many simulations on MuJoCo itself: `mujoco.batch.Batch`, with every field that is bound kept right."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import mujoco
import numpy as np

from vmpo.physics.compiler import FALLBACK
from vmpo.physics.fields import ACC, FIELDS, POS, VEL
from vmpo.physics.kernel import Uses
from vmpo.physics.solver import Inputs

_HAS_BATCH = find_spec("mujoco.batch") is not None
_Rows: Any = import_module("mujoco.batch" if _HAS_BATCH else "vmpo.physics.older_mujoco").Batch
_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
# mj_step leaves these out unless a sensor needs them, so `mujoco.batch` would give another simulation's.
_AFTERWARDS = dict.fromkeys(("cfrc_ext", "cfrc_int", "cacc"), mujoco.mj_rnePostConstraint)
_AFTERWARDS |= dict.fromkeys(("subtree_linvel", "subtree_angmom"), mujoco.mj_subtreeVel)

_POSITIONS = [mujoco.mj_fwdPosition, mujoco.mj_sensorPos]
_STAGES = {0: [], POS: _POSITIONS, VEL: [*_POSITIONS, mujoco.mj_fwdVelocity, mujoco.mj_sensorVel]}

_SET_CONST_READS = ("body_mass", "body_ipos", "body_inertia", "body_iquat", "dof_armature", "qpos0")
# Those that lanes read. A servo's damping follows the masses if it is given as a ratio.
_SET_CONST_WRITES = {"body_invweight0", "dof_invweight0", "tendon_invweight0", "actuator_biasprm"}


class MujocoBatch(_Rows):
    """It also notes in `uses` what is read and expanded."""

    def __init__(self, model: mujoco.MjModel, nsim: int, nthread: int = 1, persistent: bool = False) -> None:
        self.uses, self._has_run = Uses(), False
        self.bound: dict[str, np.ndarray] = {}
        self._outputs: dict[str, np.ndarray] = {}  # the computed fields, as arrays that can be written
        self._sensors: dict[int | str, _Sensor] = {}
        self._as_last_set: dict[str, np.ndarray] = {}  # what `set_const` last saw
        super().__init__(model, nsim, nthread, persistent or _keeps_more_than_its_state(model))
        self._frozen = copy.copy(model)  # the caller may go on to change theirs
        self._everyone = np.arange(nsim)

    def bind(self, name: str) -> np.ndarray:
        """A live array [nsim, ...] of a field of MjData.

        A computed field that is first bound after a step has what `forward` would give, until the next call.
        """
        if name not in self.bound:
            view = super().bind(name)
            if name == "sensordata":
                self._read_sensors(range(self.model.nsensor))
            elif view.size and not np.may_share_memory(view, self.state):
                self.uses = self.uses._replace(fields=self.uses.fields | {name})
                self._fill(name, ...)
            self.bound[name] = view
        return self.bound[name]

    def sensor(self, key: int | str) -> Any:
        """One sensor, whose `data` is [nsim, size]. Lanes compute only the sensors that have been asked for."""
        if key not in self._sensors:
            view = super().sensor(key)
            self._read_sensors([view.id])
            self._sensors[key] = _Sensor(view, super().bind("sensordata")[:, self._columns(view.id)])
        return self._sensors[key]

    def expand(self, name: str) -> np.ndarray:
        """A live array [nsim, ...] of a field of MjModel, with a value for each simulation."""
        values = super().expand(name)
        if name not in self.uses.expanded:
            self.uses = self.uses._replace(expanded=self.uses.expanded | {name})
            if name in _SET_CONST_READS:
                self._as_last_set[name] = values.copy()
        return values

    def read_as(self, uses: Uses) -> None:
        """Bind the fields and sensors that another batch of this model has."""
        for name in uses.fields:
            self.bind(name)
        for index in uses.sensors:
            self.sensor(index)

    def set_const(self, ids: Any = None) -> None:
        """Let the constants that MuJoCo derives from masses and other fields follow those that were expanded.

        `step` and `forward` call it for a simulation whose masses, inertias, armature or qpos0 have changed since.
        """
        if self.uses.expanded:
            super().set_const(ids := self._as_ids(ids))
            for name, seen in self._as_last_set.items():
                seen[ids] = self.expand(name)[ids]
            unknown = _SET_CONST_WRITES - self.uses.expanded
            if derived := {name for name in unknown if self.expanded(name) is not None}:
                self.uses = self.uses._replace(expanded=self.uses.expanded | derived)

    def step(self, ids: Any = None, nstep: int = 1, stage: int = 0) -> None:
        """Call `mj_step` `nstep` times for these simulations, or for all, and then `forward` up to `stage`."""
        if not isinstance(nstep, int | np.integer) or nstep < 1:
            raise ValueError(f"nstep must be a whole number of at least 1, not {nstep!r}")
        self._set_const_where_stale()
        self._call(self._as_ids(ids), nstep, int(stage))

    def forward(self, ids: Any = None, stage: int = ACC) -> None:
        """Compute the fields and sensors of the present state, up to a stage of `mj_forward`. Later ones stay."""
        if int(stage):
            self._set_const_where_stale()
            self._call(self._as_ids(ids), 0, int(stage))

    def reset(self, ids: Any = None, keyframe: Any = -1, stage: int = ACC) -> None:
        """Go back to the model's first state or to a keyframe, and then `forward` up to `stage`."""
        super().reset(ids, keyframe, 0)
        self.forward(ids, stage)

    def kernel_arrays(self, fallback: np.ndarray) -> dict[str, np.ndarray]:
        """As `Kernel.on` takes them."""
        state = {name: _Rows.bind(self, name) for name in ("time", "qpos", "qvel", *Inputs._fields)}
        return state | {name: self.expanded(name) for name in self.uses.expanded} | self._outputs | {FALLBACK: fallback}

    def _set_const_where_stale(self) -> None:
        """With stale constants MuJoCo goes wrong in ways of its own, which lanes would not follow."""
        for name, seen in self._as_last_set.items():
            if (changed := self.expand(name) != seen).any():
                self.set_const(changed.reshape(self.nsim, -1).any(1))

    def _call(self, ids: np.ndarray, nstep: int, stage: int) -> None:
        """Take `nstep` time steps, which may be none, and then compute the stages up to `stage`."""
        # For the stages that it skips, `mujoco.batch` would give what its thread computed last, for another simulation.
        kept = [] if nstep else [(values, values[ids]) for values in self._later_than(stage)]
        self._compute(ids, nstep, stage)
        for values, before in kept:
            values[ids] = before

    def _later_than(self, stage: int) -> list[np.ndarray]:
        later = [self._outputs[name] for name in self.uses.fields & FIELDS.keys() if FIELDS[name].stage > stage]
        for index in self.uses.sensors:
            if self.model.sensor_needstage[index] > stage:
                later.append(self._outputs["sensordata"][:, self._columns(index)])
        return later

    def _columns(self, sensor: int) -> slice:
        return slice(first := self.model.sensor_adr[sensor], first + self.model.sensor_dim[sensor])

    def _compute(self, ids: np.ndarray, nstep: int, stage: int) -> None:
        self._has_run, afterwards = True, self._afterwards()
        if _HAS_BATCH and (self.persistent or not afterwards):
            super().step(ids, nstep, stage) if nstep else super().forward(ids, stage)
            for sim, data in self._in_turn(ids, afterwards) if afterwards else ():
                self._keep(sim, data, self.uses.fields & _AFTERWARDS.keys())
            return
        calls: list[Any] = [partial(mujoco.mj_step, nstep=nstep), *afterwards] if nstep else []
        calls += _STAGES[stage] if nstep and stage < ACC else [mujoco.mj_forward, *afterwards]
        state, warnings, raised = self.state, self.warning[:, :, 1], self._scratch_data.warning.number
        for sim, data in self._in_turn(ids, calls):
            mujoco.mj_getState(self._frozen, data, state[sim], _STATE)
            warnings[sim] += raised
            self._keep(sim, data, self._outputs)

    def _afterwards(self) -> list[Callable]:
        return list({_AFTERWARDS[name] for name in self.uses.fields & _AFTERWARDS.keys()})

    def _keep(self, sim: int, data: mujoco.MjData, names: Iterable[str]) -> None:
        for name in names:
            self._outputs[name][sim] = getattr(data, name)

    def _in_turn(self, ids: np.ndarray, calls: list[Callable]) -> Iterator[tuple[int, mujoco.MjData]]:
        """Load each simulation into one MjData, make MuJoCo's `calls` on it, and yield it."""
        data, differ = self._scratch_data, bool(self.uses.expanded or self.models)
        raised = data.warning.number  # once, since MuJoCo takes microseconds to make this view
        for sim in ids.tolist():
            model = self.get_model(sim, self._scratch_model) if differ else self._frozen
            if self.persistent:
                self.get_data(sim, data)
            else:
                mujoco.mj_setState(model, data, self.state[sim], _STATE)
                raised.fill(0)
            for call in calls:
                call(model, data)
            yield sim, data

    @cached_property
    def _scratch_model(self) -> mujoco.MjModel:
        return copy.copy(self._frozen)

    @cached_property
    def _scratch_data(self) -> mujoco.MjData:
        return mujoco.MjData(self._frozen)

    def _read_sensors(self, indices: Iterable[int]) -> None:
        if new := set(indices) - self.uses.sensors:
            self.uses = self.uses._replace(sensors=self.uses.sensors | new)
            self._fill("sensordata", np.isin(np.repeat(range(self.model.nsensor), self.model.sensor_dim), list(new)))

    def _fill(self, name: str, part: Any) -> None:
        """Give the part of a field that is newly read its present value. `mujoco.batch` leaves it at 0."""
        values = self._outputs[name] = super().bind(name).view()
        values.flags.writeable = True
        for sim, data in (
            self._in_turn(self._everyone, [mujoco.mj_forward, *self._afterwards()]) if self._has_run else ()
        ):
            values[sim, part] = np.asarray(getattr(data, name))[part]

    def _as_ids(self, ids: Any) -> np.ndarray:
        """A kernel trusts its ids, and `mujoco.batch` wants them in order."""
        if ids is None:
            return self._everyone
        ids = np.asarray(ids)
        if ids.dtype == bool and ids.shape == (self.nsim,):
            return np.flatnonzero(ids)
        if not ids.size:
            return self._everyone[:0]
        if (
            ids.ndim != 1
            or ids.dtype.kind not in "iu"
            or ids[0] < 0
            or ids[-1] >= self.nsim
            or (ids[1:] <= ids[:-1]).any()
        ):
            raise ValueError(f"ids must be a mask of shape ({self.nsim},), or rising whole numbers below that: {ids}")
        return ids


def _keeps_more_than_its_state(model: mujoco.MjModel) -> bool:
    """Bodies that sleep and IPC contacts need an MjData for each simulation."""
    sleeps = model.opt.enableflags & int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))
    return _HAS_BATCH and bool(sleeps or np.any(getattr(model, "flex_ipc", 0)))


class _Sensor:
    """MuJoCo's view of a sensor, whose own `data` would count as reading every sensor."""

    def __init__(self, view: Any, data: np.ndarray) -> None:
        vars(self).update(_view=view, data=data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._view, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._view, name, value)
