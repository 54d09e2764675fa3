"""Forces and accelerations without constraints (Featherstone, chapters 5 and 7)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, clip
from vmpo.physics.model import Link, Model
from vmpo.physics.spatial import cross_force, rigid_inertia, symmetric


class Body(NamedTuple):
    """A spatial inertia and bias force: accelerating the body by `a` takes the force `inertia @ a + bias`."""

    inertia: Array  # [6, 6]
    bias: Array  # [6]

    def plus(self, other: "Body") -> "Body":
        return Body(symmetric(self.inertia + other.inertia), self.bias + other.bias)


class Accelerations(NamedTuple):
    qacc: Array  # [nv]
    of_link: dict[Link | None, Array]  # [6] each: the part that qacc causes


def rigid_body(link: Link, kinematics: Kinematics) -> Body:
    """The link as a `Body`, whose bias includes gravity and the Coriolis and centrifugal forces."""
    pose, velocity = kinematics.pose[link], kinematics.velocity[link]
    about_centre = link.base_moment * np.eye(3)
    for local, sign in zip(link.inertia_axes, link.inertia_signs, strict=True):
        axis = pose.rotation @ local
        about_centre = about_centre + sign * np.outer(axis, axis)
    inertia = rigid_inertia(link.mass, pose.point(link.centre), about_centre)
    return Body(inertia, inertia @ kinematics.drift[link] + cross_force(velocity, inertia @ velocity))


def motor_forces(model: Model, ctrl: Array) -> Array:
    """The force [nv] that the motors apply to each dof."""
    forces = np.zeros(len(model.damping), object)
    for motor, control in zip(model.motors, ctrl, strict=True):
        forces[motor.dof] += motor.gear * (clip(control, *motor.limits) if motor.limits else control)
    return forces


def passive_forces(model: Model, qpos: Array, qvel: Array) -> Array:
    """[nv]: the joints' dampers and springs."""
    forces = -model.damping * qvel
    for joint in model.joints:
        forces[joint.dof] -= joint.stiffness * (qpos[joint.qpos] - joint.spring_rest)
    return forces


def articulated_body(
    model: Model, kinematics: Kinematics, body_of: Callable[[Link], Body], forces: Array, armature: Array
) -> Accelerations:
    """Forward dynamics in two passes over the tree, with no mass matrix. `forces` and `armature` are [nv]."""
    alone, coupling = {}, {}  # a dof's qacc is `alone`, less `coupling @` the acceleration before it

    def inwards(link: Link) -> Body:
        """The articulated inertia and bias of the link's subtree, as its parent feels them through the joints."""
        children = [inwards(child) for child in model.links if child.parent is link]
        body = body_of(link)
        for child in children:
            body = body.plus(child)
        inertia, bias = body
        for dof in reversed(link.dofs):
            axis = kinematics.axes[dof]
            reaction = inertia @ axis
            mobility = 1 / (axis @ reaction + armature[dof])
            alone[dof], coupling[dof] = (forces[dof] - axis @ bias) * mobility, reaction * mobility
            inertia, bias = symmetric(inertia - np.outer(reaction, coupling[dof])), bias + reaction * alone[dof]
        return Body(inertia, bias)

    inwards(model.links[0])
    result = Accelerations(np.zeros(len(forces), object), {None: np.zeros(6)})
    for link in model.links:
        acceleration = result.of_link[link.parent]
        for dof in link.dofs:
            result.qacc[dof] = alone[dof] - coupling[dof] @ acceleration
            acceleration = acceleration + kinematics.axes[dof] * result.qacc[dof]
        result.of_link[link] = acceleration
    return result
