"""Limits, joint friction and ground contacts, as the soft constraints of MuJoCo's Computation chapter.

A constraint has rows. A row with Jacobian J pushes with the force D (aref - J qacc) if that is positive, and is
then called active. `active` holds the present guess at which rows are: 1 or 0 for each.
"""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from vmpo.physics.collisions import LOWEST_POINTS, ground_tangent
from vmpo.physics.compiler import Program, Variable
from vmpo.physics.dynamics import Accelerations, Body
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number, at_least, clip, indicator, where
from vmpo.physics.model import Geom, Joint, Model, Pair, Softness, Tendon
from vmpo.physics.spatial import cross, floats, join, point_jacobian, symmetric

LEAST_FRICTION, _LEAST_INVERSE_WEIGHT = 0.02, 1e-13
_UP = floats([0, 0, 1])


def soften(softness: Softness, depth: Number) -> tuple[Number, Number, Number]:
    """D, and the two terms of aref = spring - damping x velocity, for a row that is `depth` within its margin."""
    _, time_constant, damping_ratio, least, most, midpoint, width, inverse_weight = softness
    x = depth / width
    ramp = where(x > 1, 1.0, where(x > midpoint, 1 - (1 - x) * (1 - x) / (1 - midpoint), x * x / midpoint))
    impedance, period = ramp * (most - least) + least, most * time_constant * damping_ratio
    weight = impedance / ((1 - impedance) * at_least(inverse_weight, mujoco.mjMINVAL))
    return weight, impedance * depth / (period * period), 2 / (most * time_constant)


def nearer_limit(part: Joint | Tendon, position: Number, speed: Number) -> tuple[Number, Number, Number]:
    """The row at the nearer end of a range: the sign of its Jacobian, aref and D."""
    assert part.limits
    low, high = part.limits
    near_low = position < (low + high) / 2
    direction, depth = (
        where(near_low, 1.0, -1.0),
        part.softness.margin - where(near_low, position - low, high - position),
    )
    weight, spring, damping = soften(part.softness, depth)
    return direction, spring - direction * speed * damping, where(depth > 0, weight, 0.0)


def pyramid(normal: Array, tangent: Array, friction: Array) -> Array:
    """[rows, 3]: a contact's normal, plus or minus friction x each tangent. Without friction, the normal alone."""
    if not len(friction):
        return normal[None]
    along, across = tangent * friction[0], cross(normal, tangent) * friction[1]
    return np.array([normal + along, normal - along, normal + across, normal - across])


def is_too_stiff(program: Program, friction: Array, softness: Softness) -> Number:
    """A contact grows stiffer as its friction falls, and without bound on a body whose centre cannot move."""
    is_stiff = indicator(softness.inverse_weight < _LEAST_INVERSE_WEIGHT)
    if program.dtype == np.float32:
        is_stiff += sum(indicator(each > 0) * indicator(each < LEAST_FRICTION) for each in friction)
    return is_stiff


class Revision:
    """One pass's changes to the guess. Constraints that change together can undo each other's work for ever, so
    where `one_at_a_time` is 1, only the first that is wrong changes (Murty's rule).
    """

    def __init__(self, program: Program, one_at_a_time: Number) -> None:
        self.wrong, self._one_at_a_time = program.variable([0.0]), one_at_a_time

    def set(self, guess: Variable, better: list[Number], weight: Number) -> None:
        before, waits = guess.read(), self.wrong.read()[0] * self._one_at_a_time > 0
        guess.write([where(waits, old, new) for old, new in zip(before, better, strict=True)])
        self.wrong.add(where(weight > 0, sum(abs(better - before)), 0.0))

    def activate(self, active: Variable, shortfalls: Array | list, weight: Number) -> None:
        """The rows whose acceleration is below aref. One outside its margin is guessed active, as most first are."""
        self.set(active, [where(weight > 0, indicator(shortfall > 0), 1.0) for shortfall in shortfalls], weight)


class Limit:
    """One row, at the nearer end of a joint's range."""

    def __init__(self, joint: Joint, qpos: Array, qvel: Array, active: Variable) -> None:
        self.dof, self.active = joint.dof, active
        self.direction, self.aref, self.weight = nearer_limit(joint, qpos[joint.qpos], qvel[joint.dof])

    def as_force_and_armature(self) -> tuple[Number, Number]:
        weight = self.weight * self.active.read()[0]
        return weight * self.direction * self.aref, weight

    def revise(self, revision: Revision, accelerations: Accelerations) -> None:
        revision.activate(self.active, [self.aref - self.direction * accelerations.qacc[self.dof]], self.weight)


class JointFriction:
    """One row, whose force is clipped either way. `state` is 0 where it sticks, and the force's sign where it slips."""

    def __init__(self, model: Model, dof: int, qvel: Array, state: Variable) -> None:
        self.dof, self.state, (self.loss, softness) = dof, state, model.joint_friction[dof]
        weight, _, damping = soften(softness, 0.0)
        self.weight, self.aref = where(self.loss > 0, weight, 0.0), qvel[dof] * -damping

    def guess(self, qacc: Number) -> Number:
        force = (self.aref - qacc) * self.weight
        return where(force > self.loss, 1.0, where(force < -self.loss, -1.0, 0.0))

    def as_force_and_armature(self) -> tuple[Number, Number]:
        (state,) = self.state.read()
        weight = (1 - abs(state)) * self.weight
        return weight * self.aref + state * self.loss, weight

    def revise(self, revision: Revision, accelerations: Accelerations) -> None:
        """The guess passes through sticking. One that jumped from slip to slip would often jump back, for ever."""
        (state,) = self.state.read()
        change = clip(self.guess(accelerations.qacc[self.dof]) - state, -1.0, 1.0)
        revision.set(self.state, [state + change], 1.0)


class Touch(NamedTuple):
    """A contact as sensors read it. All are 0 where there is none."""

    pairs: dict[Pair, Number]  # those that it may be of, each with 1 in the lanes where it is
    found: Number
    distance: Number
    point: Array  # [3]
    normal: Array  # [3]
    tangent: Array  # [3]
    force: Array  # [3] on the second geom, in the world's axes

    def of_pair(self, number: Callable[[Pair], int]) -> Number:
        """A number that depends on its pair."""
        return sum(is_it * number(pair) for pair, is_it in self.pairs.items())

    def side(self, holds: Callable[[Geom], bool]) -> Number:
        """1 where something holds of the second geom alone, and -1 where of the first alone."""
        return self.of_pair(lambda pair: holds(pair.second) - holds(pair.first))


class Contact:
    """With the ground. Its rows are the edges of a friction pyramid.

    Call `as_body` and `revise` only where `near` holds, so that a contact that no lane has costs just that test.
    """

    def __init__(self, program: Program, pair: Pair, index: int, kinematics: Kinematics, active: Variable) -> None:
        """`index` says which of the geom's lowest points it is."""
        self._program, self.pair, self.link, self.active = program, pair, pair.second.frame.link, active
        pose, ground = kinematics.pose[self.link], pair.first.frame.position[2] - kinematics.origin[2]
        lowest = LOWEST_POINTS[pair.second.kind]
        distance = lowest(pose, pair.second)[index][2] - ground
        self.near = program.anywhere(distance <= pair.softness.margin)

        def describe() -> Array:
            point = join(lowest(pose, pair.second)[index][:2], [ground + distance / 2])
            weight, spring, damping = soften(pair.softness, depth := pair.softness.margin - distance)
            program.fallback.add(is_too_stiff(program, pair.friction, pair.softness) * indicator(depth > 0))
            aref = join([0.0, 0.0, spring]) - point_jacobian(point) @ kinematics.velocity[self.link] * damping
            return join(point, aref, ground_tangent(pose, pair.second), [where(depth > 0, weight, 0.0), distance])

        parts = np.split(program.only_if(self.near, describe), [3, 6, 9])
        self.point, self.aref, self._tangent, (self.weight, self._distance) = parts

    def as_body(self) -> Body:
        """The active rows resist acceleration just as more inertia would."""
        edges, jacobian = self._edges(), point_jacobian(self.point)
        resistance = symmetric(edges.T * (self.active.read() * self.weight) @ edges)
        return Body(jacobian.T @ (resistance @ jacobian), jacobian.T @ -(resistance @ self.aref))

    def revise(self, revision: Revision, accelerations: Accelerations) -> None:
        revision.activate(self.active, self._shortfalls(accelerations), self.weight)

    def touch(self, accelerations: Accelerations) -> Touch:
        def measure() -> Array:
            force = self._edges().T @ (self._shortfalls(accelerations) * self.active.read() * self.weight)
            geometry = join([1.0, self._distance], self.point, _UP, self._tangent)
            return join(geometry * indicator(self._distance <= self.pair.softness.margin), force)

        values = self._program.only_if(self.near, measure, floats(np.zeros(14)))
        return Touch({self.pair: 1.0}, *values[:2], *np.split(values[2:], 4))

    def _edges(self) -> Array:
        return pyramid(_UP, self._tangent, self.pair.friction)

    def _shortfalls(self, accelerations: Accelerations) -> Array:
        return self._edges() @ (self.aref - point_jacobian(self.point) @ accelerations.of_link[self.link])
