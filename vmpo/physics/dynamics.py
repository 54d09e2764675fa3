"""Forces and accelerations without constraints (Featherstone, chapters 5 and 7)."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmpo.physics.inertia import Inertia
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, are_zero
from vmpo.physics.model import Link, Model
from vmpo.physics.spatial import cross, cross_force, floats, join, symmetric


class Body(NamedTuple):
    """A spatial inertia and bias force: accelerating the body by `a` takes the force `inertia @ a + bias`."""

    inertia: Array  # [6, 6]
    bias: Array  # [6]

    def plus(self, other: "Body") -> "Body":
        return Body(symmetric(self.inertia + other.inertia), self.bias + other.bias)


class Accelerations(NamedTuple):
    qacc: Array  # [nv]
    of_link: dict[Link | None, Array]  # [6] each: the part that qacc causes


def rigid_body(link: Link, own: Inertia, kinematics: Kinematics) -> Body:
    """The link as a `Body`, whose bias includes gravity and the Coriolis and centrifugal forces."""
    pose, velocity = kinematics.pose[link], kinematics.velocity[link]
    inertia = own.spatial(pose.rotation, pose.position)
    return Body(inertia, inertia @ kinematics.drift[link] + cross_force(velocity, inertia @ velocity))


def applied_force(centre: Array, xfrc_applied: Array) -> Array:
    """As a spatial force. MuJoCo's [6] is a force at the body's centre of mass, and then a torque."""
    force, torque = np.split(xfrc_applied, 2)
    return join(torque + cross(centre, force), force)


def applied_forces(model: Model, kinematics: Kinematics, xfrc_applied: Array) -> Array:
    """[nv]: what the forces on the bodies come to at the joints."""
    forces, totals = floats(np.zeros(len(model.damping))), defaultdict[Link | None, Array](lambda: floats(np.zeros(6)))
    for link in reversed(model.links):
        for body in link.bodies:
            totals[link] += applied_force(kinematics.of(model.masses[body].frame).position, xfrc_applied[body])
        forces[link.dofs] = [kinematics.axes[dof] @ totals[link] for dof in link.dofs]
        totals[link.parent] += totals[link]
    return forces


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
    axes, rotation = kinematics.axes, kinematics.pose[model.links[0]].rotation
    # Without armature a free joint may as well turn about the world's axes, which are mostly zeros.
    if in_world := model.floats and are_zero(armature[3:6]):
        axes = axes | dict(enumerate(np.eye(3, 6), 3))
        forces = join(forces[:3], rotation @ forces[3:6], forces[6:])

    def inwards(link: Link) -> Body:
        """The articulated inertia and bias of the link's subtree, as its parent feels them through the joints."""
        children = [inwards(child) for child in model.links if child.parent is link]
        body = body_of(link)
        for child in children:
            body = body.plus(child)
        inertia, bias = body
        for dof in reversed(link.dofs):
            axis = axes[dof]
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
            acceleration = acceleration + axes[dof] * result.qacc[dof]
        result.of_link[link] = acceleration
    if in_world:
        result.qacc[3:6] = result.qacc[3:6] @ rotation
    return result
