"""Joint limits, joint friction and ground contacts, as the soft constraints of MuJoCo's Computation chapter.

A constraint has rows. A row with Jacobian J pushes with the force D (aref - J qacc) if that is positive, and is
then called active. `active` holds the present guess at which rows are: 1 or 0 for each.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from vmpo.physics.collisions import LOWEST_POINTS, ground_tangent
from vmpo.physics.compiler import Program, Variable
from vmpo.physics.dynamics import Accelerations, Body
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number, at_least, clip, indicator, where
from vmpo.physics.model import GroundPair, Joint, Model, Softness
from vmpo.physics.spatial import floats, join, point_jacobian, symmetric

_LEAST_IMPEDANCE, _MOST_IMPEDANCE = 1e-4, 0.9999


def soften(softness: Softness, depth: Number, timestep: float) -> tuple[Number, Number, float]:
    """D, and the two terms of aref = spring - damping x velocity, for a row that is `depth` within its margin."""
    solimp = [*softness.solimp[:2], softness.solimp[3]]
    least, most, midpoint = np.clip(solimp, _LEAST_IMPEDANCE, _MOST_IMPEDANCE).tolist()
    x = depth / softness.solimp[2]
    ramp = where(x > 1, 1.0, where(x > midpoint, 1 - (1 - x) * (1 - x) / (1 - midpoint), x * x / midpoint))
    impedance = ramp * (most - least) + least

    time_constant, damping_ratio = max(softness.solref[0], 2 * timestep), softness.solref[1]
    stiffness, damping = 1 / (most * time_constant * damping_ratio) ** 2, 2 / (most * time_constant)
    weight = impedance / ((1 - impedance) * at_least(softness.inverse_weight, mujoco.mjMINVAL))
    return weight, impedance * depth * stiffness, damping


def revise(active: Variable, shortfalls: Array | list, weight: Number) -> Number:
    """Activate the rows whose acceleration is below aref, and count the rows within their margin that changed.

    A row outside its margin is guessed active, as most are when they first come within it.
    """
    before = active.read()
    after = [where(weight > 0, indicator(shortfall > 0), 1.0) for shortfall in shortfalls]
    active.write(after)
    return where(weight > 0, sum(abs(after - before)), 0.0)


class Limit:
    """One row, at the nearer end of a joint's range."""

    def __init__(self, model: Model, joint: Joint, qpos: Array, qvel: Array, active: Variable) -> None:
        assert joint.limits
        (low, high), position = joint.limits, qpos[joint.qpos]
        near_low = position < (low + high) / 2
        self.dof, self.active = joint.dof, active
        self.direction = where(near_low, 1.0, -1.0)
        depth = joint.softness.margin - where(near_low, position - low, high - position)
        weight, spring, damping = soften(joint.softness, depth, model.timestep)
        self.weight, self.aref = where(depth > 0, weight, 0.0), spring - self.direction * qvel[self.dof] * damping

    def as_force_and_armature(self) -> tuple[Number, Number]:
        weight = self.weight * self.active.read()[0]
        return weight * self.direction * self.aref, weight

    def revise(self, accelerations: Accelerations) -> Number:
        return revise(self.active, [self.aref - self.direction * accelerations.qacc[self.dof]], self.weight)


class JointFriction:
    """One row, whose force is clipped either way. `state` is 0 where it sticks, and the force's sign where it slips."""

    def __init__(self, model: Model, dof: int, qvel: Array, state: Variable) -> None:
        self.dof, self.state, (self.loss, softness) = dof, state, model.joint_friction[dof]
        weight, _, damping = soften(softness, 0.0, model.timestep)
        self.weight, self.aref = where(self.loss > 0, weight, 0.0), qvel[dof] * -damping

    def guess(self, qacc: Number) -> Number:
        force = (self.aref - qacc) * self.weight
        return where(force > self.loss, 1.0, where(force < -self.loss, -1.0, 0.0))

    def as_force_and_armature(self) -> tuple[Number, Number]:
        (state,) = self.state.read()
        weight = (1 - abs(state)) * self.weight
        return weight * self.aref + state * self.loss, weight

    def revise(self, accelerations: Accelerations) -> Number:
        """The guess passes through sticking. One that jumped from slip to slip would often jump back, for ever."""
        (state,) = self.state.read()
        change = clip(self.guess(accelerations.qacc[self.dof]) - state, -1.0, 1.0)
        self.state.write([state + change])
        return abs(change)


class Touch(NamedTuple):
    """A contact as sensors read it. All are 0 where there is none."""

    pair: GroundPair
    found: Number
    distance: Number
    point: Array  # [3]
    tangent: Array  # [3]
    force: Array  # [3] on the link, in the world's axes


class Contact:
    """Four rows, the edges of a friction pyramid: the ground's normal, plus or minus friction x each tangent.

    Without friction it has one row. Call `as_body` and `revise` only where `near` holds, so that a contact that no
    lane has costs just that test.
    """

    def __init__(
        self, program: Program, model: Model, pair: GroundPair, index: int, kinematics: Kinematics, active: Variable
    ) -> None:
        """`index` says which of the geom's lowest points it is."""
        assert model.ground
        self._program, self.pair, self.link, self.active = program, pair, pair.geom.frame.link, active
        pose, ground = kinematics.pose[self.link], model.ground.frame.position[2] - kinematics.origin[2]
        lowest = LOWEST_POINTS[pair.geom.kind]
        distance = lowest(pose, pair.geom)[index][2] - ground
        self.near = program.anywhere(distance <= pair.softness.margin)

        def describe() -> Array:
            point = join(lowest(pose, pair.geom)[index][:2], [ground + distance / 2])
            weight, spring, damping = soften(pair.softness, depth := pair.softness.margin - distance, model.timestep)
            aref = join([0.0, 0.0, spring]) - point_jacobian(point) @ kinematics.velocity[self.link] * damping
            return join(point, aref, ground_tangent(pose, pair.geom), [where(depth > 0, weight, 0.0), distance])

        parts = np.split(program.only_if(self.near, describe), [3, 6, 8])
        self.point, self.aref, self._tangent, (self.weight, self._distance) = parts

    def as_body(self) -> Body:
        """The active rows resist acceleration just as more inertia would."""
        edges, jacobian = self._edges(), point_jacobian(self.point)
        resistance = symmetric(edges.T * (self.active.read() * self.weight) @ edges)
        return Body(jacobian.T @ (resistance @ jacobian), jacobian.T @ -(resistance @ self.aref))

    def revise(self, accelerations: Accelerations) -> Number:
        return revise(self.active, self._shortfalls(accelerations), self.weight)

    def touch(self, accelerations: Accelerations) -> Touch:
        def measure() -> Array:
            force = self._edges().T @ (self._shortfalls(accelerations) * self.active.read() * self.weight)
            geometry = join([1.0, self._distance], self.point, self._tangent, [0.0])
            return join(geometry * indicator(self._distance <= self.pair.softness.margin), force)

        values = self._program.only_if(self.near, measure, floats(np.zeros(11)))
        return Touch(self.pair, *values[:2], *np.split(values[2:], 3))

    def _edges(self) -> Array:
        if not len(self.pair.friction):
            return floats([[0, 0, 1]])
        (x, y), (u, v) = np.outer(self.pair.friction, self._tangent)
        return np.array([[x, y, 1.0], [-x, -y, 1.0], [-v, u, 1.0], [v, -u, 1.0]], object)

    def _shortfalls(self, accelerations: Accelerations) -> Array:
        return self._edges() @ (self.aref - point_jacobian(self.point) @ accelerations.of_link[self.link])
