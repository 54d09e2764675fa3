"""One time step, by MuJoCo's Euler or its fourth-order Runge-Kutta."""

from collections.abc import Callable

import numpy as np

from vmpo.physics.compiler import Program
from vmpo.physics.dynamics import Body, articulated_body
from vmpo.physics.lanes import Array, Number, sinc_and_cos, sqrt, where
from vmpo.physics.model import Model
from vmpo.physics.solver import Solution
from vmpo.physics.spatial import cross, join, quaternion_product

# The forward dynamics. It takes qpos, qvel, and a flag that is 1 in the step's last evaluation and otherwise 0.
Forward = Callable[[Array, Array, Number], Solution]
MOST_TURN = 1.0  # the most radians that a free joint may turn in one step for the series here to stay accurate
# 1 / x^2 - cot(x / 2) / 2x, in powers of x^2.
_DEXP_SERIES = (1 / 12, 1 / 720, 1 / 30240, 1 / 1209600, 1 / 47900160, 691 / 1307674368000, 1 / 74724249600)


def euler(model: Model, forward: Forward, qpos: Array, qvel: Array) -> tuple[Array, Array]:
    """The joints' damping B is implicit: the step takes qacc', where (M + h B) qacc' = M qacc."""
    solution = forward(qpos, qvel, 1.0)
    qacc, damping = solution.accelerations.qacc, model.damping * model.timestep
    unforced = {link: Body(body.inertia, np.zeros(6)) for link, body in solution.bodies.items()}
    lost = articulated_body(model, solution.kinematics, unforced.__getitem__, damping * qacc, model.armature + damping)
    qvel = qvel + _in_joint_frames(model, solution, qacc - lost.qacc) * model.timestep
    return displaced(model, qpos, qvel * model.timestep), qvel


def runge_kutta(program: Program, model: Model, forward: Forward, qpos: Array, qvel: Array) -> tuple[Array, Array]:
    """The stages are a loop, so that the forward dynamics are compiled once."""
    size, step = len(qvel), model.timestep
    # How far the next stage lies from the step's start, and the sum of the slopes: positions, then velocities.
    offset, total = program.variable(np.zeros(2 * size)), program.variable(np.zeros(2 * size))
    with program.repeat(4) as stage:
        travel, gain = np.split(offset.read(), 2)
        velocity, last = qvel + gain, stage.index > 2
        solution = forward(displaced(model, qpos, travel), velocity, where(last, 1.0, 0.0))
        slope = join(velocity, _in_joint_frames(model, solution, solution.accelerations.qacc))
        if model.floats and model.uses_munthe_kaas:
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


def normalised(quaternion: Array) -> Array:
    return quaternion * (1 / sqrt(quaternion @ quaternion))


def _turning_rate(turned: Array, spin: Array) -> Array:
    """How fast the rotation vector grows under an angular velocity: the inverse of dexp, as Munthe-Kaas has it."""
    once, square, factor = cross(turned, spin), turned @ turned, 0.0
    for coefficient in reversed(_DEXP_SERIES):
        factor = factor * square + coefficient
    return spin + once / 2 + cross(turned, once) * factor


def _in_joint_frames(model: Model, solution: Solution, qacc: Array) -> Array:
    if not model.floats:
        return qacc
    return join(qacc[:3], solution.kinematics.pose[model.links[0]].rotation.T @ qacc[3:6], qacc[6:])
