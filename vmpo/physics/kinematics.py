"""Where each link is, and how it moves (MuJoCo's mj_kinematics and mj_comVel).

Everything is in the world's axes, about the point at which the root link is just now. So no link needs a
transform to its parent, and no number grows with the distance travelled.
"""

from dataclasses import dataclass

import numpy as np

from vmpo.physics.lanes import Array
from vmpo.physics.model import FREE, SLIDE, Frame, Link, Model
from vmpo.physics.spatial import axis_rotation, cross, cross_motion, floats, join, quaternion_rotation


@dataclass(frozen=True)
class Pose:
    rotation: Array  # [3, 3]
    position: Array  # [3]

    def point(self, local: Array) -> Array:
        return self.position + self.rotation @ local

    def of(self, frame: Frame) -> "Pose":
        """The pose of a frame on the link that has this one."""
        return Pose(self.rotation @ frame.rotation, self.point(frame.position))


class Kinematics:
    origin: Array  # [3], in the world

    def __init__(self, model: Model, qpos: Array, qvel: Array) -> None:
        self.pose: dict[Link | None, Pose] = {None: Pose(floats(np.eye(3)), floats(np.zeros(3)))}
        self.axes: dict[int, Array] = {}  # [6] by dof: the motion that a unit of it gives
        self.velocity: dict[Link | None, Array] = {None: np.zeros(6)}
        # The acceleration when qacc is 0. A world that accelerates upwards stands in for gravity.
        self.drift: dict[Link | None, Array] = {None: join(np.zeros(3), -model.gravity)}
        for link in model.links:
            if link.joints[0].kind == FREE:
                self._float(link, qpos, qvel)
            else:
                self._place(link, qpos)
                self._move(link, qvel)

    def of(self, frame: Frame) -> Pose:
        """The pose of a frame that moves."""
        return self.pose[frame.link].of(frame)

    def _float(self, link: Link, qpos: Array, qvel: Array) -> None:
        """A free joint slides along the world's axes, and turns about the link's own."""
        rotation, nothing = quaternion_rotation(qpos[3:7]), np.zeros((3, 3))
        spin, speed = rotation @ qvel[3:6], qvel[:3]
        self.origin, self.pose[link] = qpos[:3], Pose(rotation, floats(np.zeros(3)))
        self.axes.update(enumerate(np.block([[nothing, np.eye(3)], [rotation.T, nothing]])))
        self.velocity[link] = join(spin, speed)
        self.drift[link] = self.drift[None] + join(np.zeros(3), cross(speed, spin))

    def _place(self, link: Link, qpos: Array) -> None:
        pose, lines = self.of(link.mount), []
        for joint in link.joints:
            axis, anchor = pose.rotation @ joint.axis, pose.point(joint.anchor)
            lines.append((joint, axis, anchor))
            travel = qpos[joint.qpos] - joint.reference
            if joint.kind == SLIDE:
                pose = Pose(pose.rotation, pose.position + axis * travel)
            else:
                rotation = pose.rotation @ axis_rotation(joint.axis, travel)
                pose = Pose(rotation, anchor - rotation @ joint.anchor)

        shift = np.zeros(3)
        if link.parent is None:
            shift = self.origin = pose.position
        self.pose[link] = Pose(pose.rotation, pose.position - shift)
        for joint, axis, anchor in lines:
            slides = joint.kind == SLIDE
            self.axes[joint.dof] = join(np.zeros(3), axis) if slides else join(axis, cross(anchor - shift, axis))

    def _move(self, link: Link, qvel: Array) -> None:
        velocity, drift = self.velocity[link.parent], self.drift[link.parent]
        for dof in link.dofs:
            added = self.axes[dof] * qvel[dof]
            velocity, drift = velocity + added, drift + cross_motion(velocity, added)
        self.velocity[link], self.drift[link] = velocity, drift
