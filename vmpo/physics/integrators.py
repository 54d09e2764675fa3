"""One time step, by MuJoCo's Euler, implicitfast or fourth-order Runge-Kutta."""

from collections.abc import Callable

import mujoco
import numpy as np

from vmpo.physics.compiler import Program
from vmpo.physics.dynamics import ArticulatedBody, Body
from vmpo.physics.lanes import Array, Number, are_zero, sinc_and_cos, where
from vmpo.physics.model import Model
from vmpo.physics.solver import Solution
from vmpo.physics.spatial import cross, join, normalised, quaternion_product

EULER, IMPLICITFAST, RK4 = (
    int(getattr(mujoco.mjtIntegrator, f"mjINT_{name}")) for name in ("EULER", "IMPLICITFAST", "RK4")
)
# The forward dynamics. It takes qpos, qvel, and which of the time step's evaluations this is, from 0.
Forward = Callable[[Array, Array, Number], Solution]
_USES_MUNTHE_KAAS = mujoco.mj_version() >= 4_000_000  # before that, RK4 sums angular velocities as they are
MOST_TURN = 1.0  # the most radians that a free joint may turn in one step for the series here to stay accurate
# 1 / x^2 - cot(x / 2) / 2x, in powers of x^2.
_DEXP_SERIES = (1 / 12, 1 / 720, 1 / 30240, 1 / 1209600, 1 / 47900160, 691 / 1307674368000, 1 / 74724249600)


def euler(model: Model, forward: Forward, qpos: Array, qvel: Array) -> tuple[Array, Array]:
    """A damping B is implicit: the step takes qacc', where (M + h B) qacc' = M qacc.

    Under Euler, B is the joints' own, unless the flag eulerdamp is off. Under implicitfast it has the actuators' too.
    """
    solution, options = forward(qpos, qvel, 0.0), model.source.opt
    qacc, damping = solution.accelerations.qacc, model.damping
    if options.integrator == IMPLICITFAST:
        damping = damping + solution.actuation.damping
    elif options.disableflags & int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP):
        damping = damping * 0.0
    if not are_zero(damping := damping * model.timestep):
        unforced = {link: Body(body.inertia, np.zeros(6)) for link, body in solution.bodies.items()}
        forces, armature = damping * qacc, model.armature + damping
        damped = ArticulatedBody(model, solution.kinematics, unforced.__getitem__, forces, armature)
        qacc = qacc - damped.outwards(damped.alone).qacc
    qvel = qvel + qacc * model.timestep
    return displaced(model, qpos, qvel * model.timestep), qvel


def runge_kutta(
    program: Program, model: Model, forward: Forward, qpos: Array, qvel: Array, stages: Number
) -> tuple[Array, Array]:
    """The stages are a loop, so that the forward dynamics are compiled once. A whole step has four."""
    size, step = len(qvel), model.timestep
    # How far the next stage lies from the step's start, and the sum of the slopes: positions, then velocities.
    offset, total = program.variable(np.zeros(2 * size)), program.variable(np.zeros(2 * size))
    with program.repeat(stages) as stage:
        travel, gain = np.split(offset.read(), 2)
        velocity = qvel + gain
        slope = join(velocity, forward(displaced(model, qpos, travel), velocity, stage.index).accelerations.qacc)
        if model.floats and _USES_MUNTHE_KAAS:
            slope[3:6] = _turning_rate(travel[3:6], velocity[3:6])
        total.add(slope * where(abs(stage.index - 1.5) > 1, step / 6, step / 3))
        offset.write(slope * where(stage.index < 2, step / 2, step))
    travel, gain = np.split(total.read(), 2)
    return displaced(model, qpos, travel), qvel + gain


def displaced(model: Model, qpos: Array, travel: Array) -> Array:
    """qpos [nq] moved by `travel` [nv], as by mj_integratePos."""
    if not model.floats:
        return qpos + travel
    half = travel[3:6] / 2
    sinc, cos = sinc_and_cos(half @ half)
    turned = quaternion_product(qpos[3:7], join([cos], half * sinc))
    return join(qpos[:3] + travel[:3], normalised(turned), qpos[7:] + travel[6:])


def _turning_rate(turned: Array, spin: Array) -> Array:
    """How fast the rotation vector grows under an angular velocity: the inverse of dexp, as Munthe-Kaas has it."""
    once, square, factor = cross(turned, spin), turned @ turned, 0.0
    for coefficient in reversed(_DEXP_SERIES):
        factor = factor * square + coefficient
    return spin + once / 2 + cross(turned, once) * factor
