"""Joint limits and ground contacts, as the soft constraints of MuJoCo's Computation chapter.

A constraint has rows. A row with Jacobian J pushes with the force D (aref - J qacc) if that is positive, and is
then called active. `active` holds the present guess at which rows are: 1 or 0 for each.
"""

import numpy as np

from vmpo.physics.compiler import Program, Variable
from vmpo.physics.dynamics import Accelerations, Body
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number, clip, sqrt, where
from vmpo.physics.model import Capsule, Joint, Model, Softness, Toucher
from vmpo.physics.spatial import join, point_jacobian, symmetric

_LEAST_IMPEDANCE, _MOST_IMPEDANCE = 1e-4, 0.9999
_NO_LENGTH = 1e-15


def soften(softness: Softness, distance: Number, timestep: float) -> tuple[Number, Number, float]:
    """D, which is 0 outside the margin, and the two terms of aref = spring - damping x velocity."""
    least, most, midpoint = np.clip([*softness.solimp[:2], softness.solimp[3]], _LEAST_IMPEDANCE, _MOST_IMPEDANCE)
    depth = softness.margin - distance
    x = depth / softness.solimp[2]
    ramp = where(x > 1, 1.0, where(x > midpoint, 1 - (1 - x) * (1 - x) / (1 - midpoint), x * x / midpoint))
    impedance = ramp * (most - least) + least

    time_constant, damping_ratio = max(softness.solref[0], 2 * timestep), softness.solref[1]
    stiffness, damping = 1 / (most * time_constant * damping_ratio) ** 2, 2 / (most * time_constant)
    weight = where(depth > 0, impedance / ((1 - impedance) * softness.inverse_weight), 0.0)
    return weight, impedance * depth * stiffness, damping


def revise(active: Variable, shortfalls: Array | list, weight: Number) -> Number:
    """Activate the rows whose acceleration is below aref, and count the rows within their margin that changed.

    A row outside its margin is guessed active, as most are when they first come within it.
    """
    before = active.read()
    after = [where(weight > 0, where(shortfall > 0, 1.0, 0.0), 1.0) for shortfall in shortfalls]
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
        distance = where(near_low, position - low, high - position)
        self.weight, spring, damping = soften(joint.softness, distance, model.timestep)
        self.aref = spring - self.direction * qvel[self.dof] * damping

    def as_force_and_armature(self) -> tuple[Number, Number]:
        weight = self.weight * self.active.read()[0]
        return weight * self.direction * self.aref, weight

    def revise(self, accelerations: Accelerations) -> Number:
        return revise(self.active, [self.aref - self.direction * accelerations.qacc[self.dof]], self.weight)


class Contact:
    """Four rows, the edges of a friction pyramid: the ground's normal, plus or minus friction x each tangent.

    Call its methods only where `near` holds. A contact that no lane has costs just that test.
    """

    def __init__(
        self, program: Program, model: Model, toucher: Toucher, kinematics: Kinematics, active: Variable
    ) -> None:
        capsule = toucher.capsule
        self.link, self.body, self.active = capsule.link, capsule.body, active
        pose, ground = kinematics.pose[self.link], model.ground_height - kinematics.origin[2]
        centre = pose.point(toucher.centre)
        distance = centre[2] - ground - capsule.radius
        self.near = program.anywhere(distance < toucher.softness.margin)

        def describe() -> Array:
            point = join(pose.point(toucher.centre)[:2], [ground + distance / 2])
            weight, spring, damping = soften(toucher.softness, distance, model.timestep)
            aref = join([0.0, 0.0, spring]) - point_jacobian(point) @ kinematics.velocity[self.link] * damping
            return join(point, aref, _tangent(capsule, pose.rotation) * toucher.friction, [weight])

        self.point, self.aref, (x, y), (self.weight,) = np.split(program.only_if(self.near, describe), [3, 6, 8])
        self._tangents = x, y

    def as_body(self) -> Body:
        """The active rows resist acceleration just as more inertia would."""
        edges, jacobian = self._edges(), point_jacobian(self.point)
        resistance = symmetric(edges.T * (self.active.read() * self.weight) @ edges)
        return Body(jacobian.T @ (resistance @ jacobian), jacobian.T @ -(resistance @ self.aref))

    def revise(self, accelerations: Accelerations) -> Number:
        return revise(self.active, self._shortfalls(accelerations), self.weight)

    def force(self, accelerations: Accelerations) -> Array:
        """[3], on the link, at `point`."""
        return self._edges().T @ (self._shortfalls(accelerations) * self.active.read() * self.weight)

    def _edges(self) -> Array:
        x, y = self._tangents
        return np.array([[x, y, 1.0], [-x, -y, 1.0], [-y, x, 1.0], [y, -x, 1.0]])

    def _shortfalls(self, accelerations: Accelerations) -> Array:
        return self._edges() @ (self.aref - point_jacobian(self.point) @ accelerations.of_link[self.link])


def _tangent(capsule: Capsule, rotation: Array) -> Array:
    """The friction pyramid's tangent [2], which follows the capsule's axis projected onto the ground."""
    if not capsule.half_length:
        return np.array([0.0, 1.0])
    shadow = rotation[:2] @ capsule.axis
    length = sqrt(shadow @ shadow)
    upright = length < _NO_LENGTH
    scale = 1 / where(upright, 1.0, length)
    return np.array([where(upright, 1.0, shadow[0] * scale), shadow[1] * scale])


def limbs_touch(model: Model, kinematics: Kinematics) -> Number:
    """1 where two limbs are within their margins. Such a contact closes a loop, which the solver's tree cannot hold."""
    touching = 0.0
    for first, second in model.limb_pairs:
        poses = kinematics.pose[first.link], kinematics.pose[second.link]
        along_first, along_second = poses[0].rotation @ first.axis, poses[1].rotation @ second.axis
        apart = poses[1].point(second.centre) - poses[0].point(first.centre)
        # The nearest points of the two segments: s along the first, and t along the second.
        cosine, on_first, on_second = along_first @ along_second, apart @ along_first, apart @ along_second
        s = (on_first - cosine * on_second) / clip(1 - cosine * cosine, 1e-7, 1.0)
        s = clip(s, -first.half_length, first.half_length)
        t = clip(s * cosine - on_second, -second.half_length, second.half_length)
        s = clip(t * cosine + on_first, -first.half_length, first.half_length)
        gap = apart + along_second * t - along_first * s
        reach = first.radius + first.margin + second.radius + second.margin
        touching = where(gap @ gap < (1.01 * reach) ** 2, 1.0, touching)  # with room for rounding
    return touching
