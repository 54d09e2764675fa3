"""`mj_step` for one model, recorded and compiled."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import mujoco
import numpy as np

from vmpo.physics.compiler import FALLBACK, Cpu, Program
from vmpo.physics.fields import ACC, FIELDS
from vmpo.physics.integrators import MOST_TURN, RK4, euler, runge_kutta
from vmpo.physics.lanes import Array, Number, indicator, where
from vmpo.physics.model import HINGE, PARAMETERS, Model
from vmpo.physics.readings import Readings
from vmpo.physics.sensors import read_sensor
from vmpo.physics.separation import watch_limbs
from vmpo.physics.solver import Inputs, Solution, Solver
from vmpo.physics.spatial import floats, normalised

_STATE = ("qpos", "qvel", "time")
_HUGE = 1e9  # a tenth of what MuJoCo takes for divergence


class Uses(NamedTuple):
    """What a batch's user has asked for, and so what its kernel must do."""

    fields: frozenset[str] = frozenset()  # of MjData, that are computed and read
    sensors: frozenset[int] = frozenset()
    expanded: frozenset[str] = frozenset()  # the fields of MjModel in which simulations differ


class Kernel:
    """A step depends on qpos, qvel and the applied controls and forces alone.

    As in MuJoCo, it leaves fields and sensors as they were before its last time step. Under RK4, the fields are from
    that step's last evaluation of the dynamics, and the sensors from its first.
    """

    def __init__(self, source: mujoco.MjModel, uses: Uses, precision: str, cpu: Cpu) -> None:
        self._uses = uses
        self._sensor_starts, self._sensor_stages = source.sensor_adr.tolist(), source.sensor_needstage.tolist()
        self.width = cpu.vector_bytes // np.dtype(precision).itemsize
        program = Program(np.dtype(precision), self.width)
        _record(program, Model(source, partial(_parameter, program, source, uses.expanded)), uses)
        self.compiled = program.compile(cpu)

    def on(self, arrays: Mapping[str, np.ndarray], nstep: int, stage: int = ACC) -> Callable[[np.ndarray], None]:
        """A function that steps the simulations whose ids it is given. With an `nstep` of 0 it is `mj_forward`.

        `arrays` has each field that is used, [N, ...], and a flag [N] under `FALLBACK`. The function sets that where
        MuJoCo must make the call instead, and changes nothing else there. It writes no field of a later `stage`.
        """
        count = len(arrays[FALLBACK])
        outputs = {f"next {name}": (arrays[name], nstep > 0) for name in _STATE}
        outputs |= {name: (arrays[name], FIELDS[name].stage <= stage) for name in self._uses.fields}
        for index in self._uses.sensors:
            columns = arrays["sensordata"][:, self._sensor_starts[index] :]
            outputs[f"sensor {index}"] = columns, self._sensor_stages[index] <= stage
        places = {
            name: array if is_wanted else _one_for_all(np.zeros(array[:1].size), count)
            for name, (array, is_wanted) in outputs.items()
        }
        return self.compiled.on({**arrays, **places, "nstep": _one_for_all(np.array([nstep], float), count)})


def _one_for_all(row: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(row, (count, len(row)))


def _parameter(program: Program, source: mujoco.MjModel, expanded: frozenset[str], name: str, index: Any) -> Any:
    assert name in PARAMETERS
    values = attrgetter(name)(source)
    if name in expanded:
        return program.input(name, np.arange(values.size).reshape(values.shape)[index])
    return floats(values[index])


def _record(program: Program, model: Model, uses: Uses) -> None:
    source, nstep = model.source, program.input("nstep", 0)
    start, away = _near_the_origin(program, model)
    rounded_away = program.rounded(away)
    positions, velocities = program.variable(start), program.variable(program.input("qvel", range(source.nv)))
    clock = program.output("next time", 1)
    clock.write([program.input("time", 0, exact=True)])

    def applied() -> Inputs:
        shapes = (source.nu,), (source.nv,), (source.nbody, 6)
        columns = (np.arange(np.prod(shape)).reshape(shape) for shape in shapes)
        return Inputs(*map(program.input, Inputs._fields, columns))

    solver = Solver(program, model, applied(), velocities.read())
    stages = where(nstep > 0, 4.0, 1.0) if source.opt.integrator == RK4 else 1.0
    program.fallback.add(where(start @ start + away @ away < _HUGE**2, 0.0, 1.0))
    if model.floats:  # `support` refuses this, unless it is one simulation's own
        program.fallback.add(abs(model.joints[0].stiffness))
    with program.repeat(nstep) as frame:

        def forward(qpos: Array, qvel: Array, stage: Number) -> Solution:
            solution = solver.solve(qpos, rounded_away, qvel)
            watch_limbs(program, model, solution.kinematics)
            program.fallback.add(solution.unsettled + _unsafe(model, qvel, solution))
            is_last_frame = indicator(frame.index > nstep - 1.5)
            sensors = {f"sensor {index}": partial(read_sensor, index=index) for index in sorted(uses.sensors)}
            fields = {name: FIELDS[name].read for name in sorted(uses.fields)}
            for outputs, at_stage in ((sensors, 0.0), (fields, stages - 1)):
                is_due = is_last_frame * indicator(abs(stage - at_stage) < 0.5)
                with program.when(program.anywhere(is_due > 0)):
                    readings = Readings(model, solution, solver.inputs, (qpos, qvel, clock.read()[0]), away)
                    for name, read in outputs.items():
                        values = np.array(read(readings), object).ravel()
                        program.output(name, len(values)).write(values)
            return solution

        state = positions.read(), velocities.read()
        if source.opt.integrator == RK4:
            qpos, qvel = runge_kutta(program, model, forward, *state, stages)
        else:
            qpos, qvel = euler(model, forward, *state)
        positions.write(qpos)
        velocities.write(qvel)
        clock.add(model.timestep)
    program.output("next qpos", source.nq).write(qpos + away)
    program.output("next qvel", source.nv).write(qvel)


def _near_the_origin(program: Program, model: Model) -> tuple[Array, Array]:
    """qpos as the sum of a small part and one that stays float64: a body's place on the ground, and a wheel's turns.

    In float32, a step of a body that is hundreds of metres or radians from its start would be lost in rounding.
    """
    qpos, away = program.input("qpos", range(model.source.nq), exact=True), floats(np.zeros(model.source.nq))
    for index in model.level_coordinates:
        away[index] = qpos[index]
    for joint in model.joints:
        if joint.kind == HINGE and not joint.limits:  # two turns at a time, which keeps a quaternion's sign
            away[joint.qpos] = (qpos[joint.qpos] / (4 * math.pi)).intrinsic("nearbyint") * (4 * math.pi)
    near = program.rounded(qpos - away)
    if model.floats:  # a task's first quaternion may have noise on it
        near[3:7] = normalised(near[3:7])
    return near, away


def _unsafe(model: Model, qvel: Array, solution: Solution) -> Number:
    """Above 0 where the simulation diverges, has a NaN, or spins faster than the integrators allow for."""
    qacc = solution.accelerations.qacc
    flag = where(qacc @ qacc + qvel @ qvel < _HUGE**2, 0.0, 1.0)
    if model.floats:
        flag += where(qvel[3:6] @ qvel[3:6] < (MOST_TURN / model.timestep) ** 2, 0.0, 1.0)
    return flag
