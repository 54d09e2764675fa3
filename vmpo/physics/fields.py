"""The fields of MjData that the kernel can give, besides the state and the sensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from vmpo.physics.dynamics import applied_force
from vmpo.physics.model import Frame
from vmpo.physics.readings import Readings
from vmpo.physics.spatial import cross, floats, join

POS, VEL, ACC = (int(getattr(mujoco.mjtStage, f"mjSTAGE_{name}")) for name in ("POS", "VEL", "ACC"))


class Field(NamedTuple):
    stage: int  # of mj_forward, which computes it
    read: Callable[[Readings], Any]


def _bodies(at: Readings) -> list[Frame]:
    return at.model.frames


def _centres(at: Readings) -> list[Frame]:
    return [each.frame for each in at.model.masses]


def _geoms(at: Readings) -> list[Frame]:
    return [at.model.geom(index).frame for index in range(at.model.source.ngeom)]


def _sites(at: Readings) -> list[Frame]:
    return [at.model.site(index).frame for index in range(at.model.source.nsite)]


def _positions(frames: Callable[[Readings], list[Frame]]) -> Field:
    return Field(POS, lambda at: [at.position(frame) for frame in frames(at)])


def _rotations(frames: Callable[[Readings], list[Frame]]) -> Field:
    return Field(POS, lambda at: [at.pose(frame).rotation for frame in frames(at)])


def _by_body(stage: int, read: Callable[[Readings, int], Any]) -> Field:
    return Field(stage, lambda at: [read(at, body) for body in range(at.model.source.nbody)])


def _external_force(at: Readings, body: int) -> Any:
    """The contacts' and the applied forces on a body, about the centre of mass of the whole tree."""
    if not body:
        return floats(np.zeros(6))
    frame = at.model.masses[body].frame
    centre = at.centre if frame.link else at.subtree_centre(at.model.source.body_rootid[body])
    total = applied_force(at.pose(frame).position - centre, at.inputs.xfrc_applied[body])
    for touch in at.touches:
        if touch.pair.geom.body == body:
            total = total + join(cross(touch.point - centre, touch.force), touch.force)
        elif at.model.ground and at.model.ground.body == body:
            total = total - join(cross(touch.point - centre, touch.force), touch.force)
    return total


FIELDS = {
    "xpos": _positions(_bodies),
    "xmat": _rotations(_bodies),
    "xquat": Field(POS, lambda at: [at.quaternion(frame) for frame in _bodies(at)]),
    "xipos": _positions(_centres),
    "ximat": _rotations(_centres),
    "geom_xpos": _positions(_geoms),
    "geom_xmat": _rotations(_geoms),
    "site_xpos": _positions(_sites),
    "site_xmat": _rotations(_sites),
    "subtree_com": _by_body(POS, lambda at, body: at.in_world(at.subtree_centre(body))),
    "actuator_length": Field(POS, lambda at: at.actuation.length),
    "cvel": Field(VEL, lambda at: [join(at.spin(each), at.velocity_at(each.link, at.centre)) for each in _bodies(at)]),
    "subtree_linvel": _by_body(VEL, Readings.subtree_velocity),
    "subtree_angmom": _by_body(VEL, Readings.subtree_momentum),
    "actuator_velocity": Field(VEL, lambda at: at.actuation.velocity),
    "actuator_force": Field(ACC, lambda at: at.actuation.force),
    "qfrc_actuator": Field(ACC, lambda at: at.actuation.qfrc),
    "qacc": Field(ACC, lambda at: at.solution.accelerations.qacc),
    "cfrc_ext": _by_body(ACC, _external_force),
}
