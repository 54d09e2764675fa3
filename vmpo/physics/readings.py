"""What one evaluation of the dynamics shows of frames, subtrees and contacts. Fields and sensors are made from it.

A place is relative to the kinematics' origin, and a position is in the world.
"""

from functools import cached_property

import numpy as np

from vmpo.physics.constraints import Touch
from vmpo.physics.dynamics import applied_force
from vmpo.physics.kinematics import Pose
from vmpo.physics.lanes import Array, Number, at_least
from vmpo.physics.model import FREE, HINGE, Frame, Link, Mass, Model
from vmpo.physics.solver import Inputs, Solution
from vmpo.physics.spatial import (
    axis_quaternion,
    cross,
    cross_force,
    floats,
    join,
    point_jacobian,
    quaternion_product,
    rigid_inertia,
)

_NO_MASS = 1e-15


class Readings:
    """Make one in the branch that uses it, since it keeps what it has computed."""

    def __init__(
        self, model: Model, solution: Solution, inputs: Inputs, state: tuple[Array, Array, Number], away: Array
    ) -> None:
        """`state` is qpos, qvel and the time. `away` [nq] is what was taken from qpos, to step near the origin."""
        self.model, self.solution, self.inputs, self._kinematics = model, solution, inputs, solution.kinematics
        self._near_qpos, self.qvel, self.time = state
        self.qpos, self.actuation = self._near_qpos + away, solution.actuation
        self._origin = self._kinematics.origin + sum(way * away[at] for at, way in model.level_coordinates.items())

    def pose(self, frame: Frame) -> Pose:
        return self._kinematics.of(frame) if frame.link else Pose(frame.rotation, frame.position - self._origin)

    def position(self, frame: Frame) -> Array:
        return self.in_world(self.pose(frame).position) if frame.link else frame.position

    def in_world(self, place: Array) -> Array:
        return self._origin + place

    def quaternion(self, frame: Frame) -> Array:
        return quaternion_product(self._quaternions[frame.link], frame.quaternion)

    def spin(self, frame: Frame) -> Array:
        return self._kinematics.velocity[frame.link][:3]

    def velocity(self, frame: Frame) -> Array:
        return self.velocity_at(frame.link, self.pose(frame).position)

    def velocity_at(self, link: Link | None, place: Array) -> Array:
        return point_jacobian(place) @ self._kinematics.velocity[link]

    def acceleration(self, frame: Frame) -> Array:
        """[6], angular and then linear. As an accelerometer does, it takes standing still for rising at g."""
        spatial = self._spatial_acceleration(frame.link)
        linear = point_jacobian(self.pose(frame).position) @ spatial + cross(self.spin(frame), self.velocity(frame))
        return join(spatial[:3], linear)

    def subtree_centre(self, root: int) -> Array:
        """The place of the centre of mass of a body and all below it."""
        parts = self._parts(root)
        own = self.pose(parts[0].frame).position
        return own + _mean(parts, [self.pose(part.frame).position - own for part in parts])

    def subtree_velocity(self, root: int) -> Array:
        return _mean(parts := self._parts(root), [self.velocity(part.frame) for part in parts])

    def subtree_momentum(self, root: int) -> Array:
        """The angular momentum about the subtree's centre of mass."""
        centre, total = self.subtree_centre(root), floats(np.zeros(3))
        for part in self._parts(root):
            pose = self.pose(part.frame)
            own = pose.rotation @ (self.spin(part.frame) @ pose.rotation * part.moments)
            total = total + own + cross(pose.position - centre, self.velocity(part.frame)) * part.mass
        return total

    def inertia(self, body: int, place: Array) -> Array:
        """[6, 6]: a body's, about a place."""
        part = self.model.masses[body]
        pose = self.pose(part.frame)
        return rigid_inertia(part.mass, pose.position - place, pose.rotation * part.moments @ pose.rotation.T)

    def external_force(self, body: int, place: Array) -> Array:
        """[6]: the contacts' and the applied forces on a body, about a place."""
        total = applied_force(self.pose(self.model.masses[body].frame).position - place, self.inputs.xfrc_applied[body])
        for touch in self.touches:
            force = touch.force * touch.side(lambda geom: geom.body == body)
            total = total + join(cross(touch.point - place, force), force)
        return total

    def internal_force(self, root: int, place: Array) -> Array:
        """[6]: the force of a body's parent on it, about a place."""
        total = np.sum([self._needed_forces[body] for body in self.model.subtree(root)], 0)
        return join(total[:3] - cross(place, total[3:]), total[3:])

    def tree_centre(self, body: int) -> Array:
        """The place about which MuJoCo gives a body's spatial vectors."""
        return self.centre if self.model.frames[body].link else self.subtree_centre(self.model.source.body_rootid[body])

    @cached_property
    def centre(self) -> Array:
        """`tree_centre`, for the bodies that move."""
        return self.subtree_centre(self.model.source.body_rootid[self.model.links[0].bodies[0]])

    @cached_property
    def touches(self) -> list[Touch]:
        return self.solution.touches()

    @cached_property
    def _quaternions(self) -> dict[Link | None, Array]:
        qpos, found = self._near_qpos, dict[Link | None, Array]({None: floats([1, 0, 0, 0])})
        for link in self.model.links:
            quaternion = quaternion_product(found[link.parent], link.mount.quaternion)
            for joint in link.joints:
                if joint.kind == FREE:
                    quaternion = qpos[3:7]
                elif joint.kind == HINGE:
                    turn = axis_quaternion(joint.axis, qpos[joint.qpos] - joint.reference)
                    quaternion = quaternion_product(quaternion, turn)
            found[link] = quaternion
        return found

    @cached_property
    def _needed_forces(self) -> list[Array]:
        """For each body, the force [6] that its motion takes, less the external ones."""
        needed, origin = [], floats(np.zeros(3))
        for body, frame in enumerate(self.model.frames):
            inertia, velocity = self.inertia(body, origin), self._kinematics.velocity[frame.link]
            taken = inertia @ self._spatial_acceleration(frame.link) + cross_force(velocity, inertia @ velocity)
            needed.append(taken - self.external_force(body, origin))
        return needed

    def _spatial_acceleration(self, link: Link | None) -> Array:
        return self.solution.accelerations.of_link[link] + self._kinematics.drift[link]

    def _parts(self, root: int) -> list[Mass]:
        return [self.model.masses[body] for body in self.model.subtree(root)]


def _mean(parts: list[Mass], vectors: list[Array]) -> Array:
    total = sum(vector * part.mass for part, vector in zip(parts, vectors, strict=True))
    return total * (1 / at_least(sum(part.mass for part in parts), _NO_MASS))
