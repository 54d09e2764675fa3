"""Forces and accelerations without constraints (Featherstone, chapters 5 and 7)."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmpo.physics.inertia import Inertia
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, are_zero, clip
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
    """[nv]: the dampers and springs of joints and tendons."""
    forces = -model.damping * qvel
    for joint in model.joints[model.floats :]:
        forces[joint.dof] -= joint.stiffness * (qpos[joint.qpos] - joint.spring_rest)
    for tendon in model.tendons:
        length, speed = tendon.of_qpos @ qpos, tendon.jacobian @ qvel
        forces -= tendon.jacobian * (tendon.stiffness * (length - clip(length, *tendon.slack)) + tendon.damping * speed)
    return forces


class ArticulatedBody:
    """Forward dynamics in two passes over the tree, with no mass matrix. Making it takes the inward pass.

    A dof's qacc is its `alone`, less its coupling to the acceleration before it. `alone` is the force that the dof
    feels, times its `mobility`.
    """

    def __init__(
        self, model: Model, kinematics: Kinematics, body_of: Callable[[Link], Body], forces: Array, armature: Array
    ) -> None:
        """`forces` and `armature` are [nv]."""
        self._links, self._axes, self._root_axes = model.links, kinematics.axes, None
        # Without armature a free joint may as well turn about the world's axes, which are mostly zeros.
        if model.floats and are_zero(armature[3:6]):
            self._axes = self._axes | dict(enumerate(np.eye(3, 6), 3))
            self._root_axes = kinematics.pose[model.links[0]].rotation
        self.alone, self.mobility = floats(np.zeros((2, len(forces))))
        self._coupling, forces = dict[int, Array](), self._turned(forces)

        def inwards(link: Link) -> Body:
            """The articulated inertia and bias of the link's subtree, as its parent feels them through the joints."""
            children = [inwards(child) for child in model.links if child.parent is link]
            body = body_of(link)
            for child in children:
                body = body.plus(child)
            inertia, bias = body
            for dof in reversed(link.dofs):
                axis = self._axes[dof]
                reaction = inertia @ axis
                mobility = self.mobility[dof] = 1 / (axis @ reaction + armature[dof])
                self.alone[dof], self._coupling[dof] = (forces[dof] - axis @ bias) * mobility, reaction * mobility
                inertia = symmetric(inertia - np.outer(reaction, self._coupling[dof]))
                bias = bias + reaction * self.alone[dof]
            return Body(inertia, bias)

        inwards(model.links[0])

    def felt(self, forces: Array) -> Array:
        """[nv]: what further forces at the joints come to at each dof, while the dofs below it give way."""
        felt, biases = self._turned(forces), defaultdict[Link | None, Array](lambda: floats(np.zeros(6)))
        for link in reversed(self._links):
            for dof in reversed(link.dofs):
                felt[dof] -= self._axes[dof] @ biases[link]
                biases[link] += self._coupling[dof] * felt[dof]
            biases[link.parent] += biases[link]
        return felt

    def outwards(self, alone: Array) -> Accelerations:
        result = Accelerations(np.zeros(len(alone), object), {None: np.zeros(6)})
        for link in self._links:
            acceleration = result.of_link[link.parent]
            for dof in link.dofs:
                result.qacc[dof] = alone[dof] - self._coupling[dof] @ acceleration
                acceleration = acceleration + self._axes[dof] * result.qacc[dof]
            result.of_link[link] = acceleration
        if self._root_axes is not None:
            result.qacc[3:6] = result.qacc[3:6] @ self._root_axes
        return result

    def _turned(self, forces: Array) -> Array:
        if self._root_axes is None:
            return forces.copy()
        return join(forces[:3], self._root_axes @ forces[3:6], forces[6:])
