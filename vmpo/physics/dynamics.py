"""Forces and accelerations without constraints (Featherstone, chapters 5 and 7)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmpo.physics.inertia import Inertia
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array
from vmpo.physics.model import Link, Model
from vmpo.physics.spatial import cross, cross_force, join, symmetric


class Body(NamedTuple):
    """A spatial inertia and bias force: accelerating the body by `a` takes the force `inertia @ a + bias`."""

    inertia: Array  # [6, 6]
    bias: Array  # [6]

    def plus(self, other: "Body") -> "Body":
        return Body(symmetric(self.inertia + other.inertia), self.bias + other.bias)


class Accelerations(NamedTuple):
    qacc: Array  # [nv]
    of_link: dict[Link | None, Array]  # [6] each: the part that qacc causes


def rigid_body(model: Model, link: Link, own: Inertia, kinematics: Kinematics, xfrc_applied: Array) -> Body:
    """The link as a `Body`. Its bias has gravity, the Coriolis and centrifugal forces, and those applied to it."""
    pose, velocity = kinematics.pose[link], kinematics.velocity[link]
    inertia = own.spatial(pose.rotation, pose.position)
    bias = inertia @ kinematics.drift[link] + cross_force(velocity, inertia @ velocity)
    for body in link.bodies:
        bias = bias - applied_force(pose.point(model.masses[body].frame.position), xfrc_applied[body])
    return Body(inertia, bias)


def applied_force(centre: Array, xfrc_applied: Array) -> Array:
    """As a spatial force. MuJoCo's [6] is a force at the body's centre of mass, and then a torque."""
    force, torque = np.split(xfrc_applied, 2)
    return join(torque + cross(centre, force), force)


def passive_forces(model: Model, qpos: Array, qvel: Array) -> Array:
    """[nv]: the joints' dampers and springs."""
    forces = -model.damping * qvel
    for joint in model.joints[model.floats :]:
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
