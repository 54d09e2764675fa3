"""The fields of MjData that the kernel can give, besides the state and the sensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from vmpo.physics.lanes import Array
from vmpo.physics.model import Frame
from vmpo.physics.readings import Readings
from vmpo.physics.spatial import floats, join

POS, VEL, ACC = (int(getattr(mujoco.mjtStage, f"mjSTAGE_{name}")) for name in ("POS", "VEL", "ACC"))


class Field(NamedTuple):
    stage: int  # of mj_forward, which computes it
    read: Callable[[Readings], Any]


def _bodies(at: Readings) -> list[Frame]:
    return at.model.frames


def _centres(at: Readings) -> list[Frame]:
    return [each.frame for each in at.model.masses]


def _geoms(at: Readings) -> list[Frame]:
    return [geom.frame for geom in at.model.geoms]


def _sites(at: Readings) -> list[Frame]:
    return [at.model.site(index).frame for index in range(at.model.source.nsite)]


def _positions(frames: Callable[[Readings], list[Frame]]) -> Field:
    return Field(POS, lambda at: [at.position(frame) for frame in frames(at)])


def _rotations(frames: Callable[[Readings], list[Frame]]) -> Field:
    return Field(POS, lambda at: [at.pose(frame).rotation for frame in frames(at)])


def _by_body(stage: int, read: Callable[[Readings, int], Any]) -> Field:
    return Field(stage, lambda at: [read(at, body) for body in range(at.model.source.nbody)])


def _about_the_centre(stage: int, size: int, read: Callable[[Readings, int, Array], Array]) -> Field:
    """The world has zeros in these."""
    return _by_body(stage, lambda at, body: read(at, body, at.tree_centre(body)) if body else floats(np.zeros(size)))


def _inertia(at: Readings, body: int, place: Array) -> Array:
    """As MuJoCo's ten numbers: the rotational inertia, the mass times its offset, and the mass."""
    return at.inertia(body, place)[[0, 1, 2, 0, 0, 1, 2, 0, 1, 3], [0, 1, 2, 1, 2, 2, 4, 5, 3, 3]]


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
    "cinert": _about_the_centre(POS, 10, _inertia),
    "ten_length": Field(POS, lambda at: [tendon.of_qpos @ at.qpos for tendon in at.model.tendons]),
    "actuator_length": Field(POS, lambda at: at.actuation.length),
    "cvel": Field(VEL, lambda at: [join(at.spin(each), at.velocity_at(each.link, at.centre)) for each in _bodies(at)]),
    "subtree_linvel": _by_body(VEL, Readings.subtree_velocity),
    "subtree_angmom": _by_body(VEL, Readings.subtree_momentum),
    "ten_velocity": Field(VEL, lambda at: [tendon.jacobian @ at.qvel for tendon in at.model.tendons]),
    "actuator_velocity": Field(VEL, lambda at: at.actuation.velocity),
    "actuator_force": Field(ACC, lambda at: at.actuation.force),
    "qfrc_actuator": Field(ACC, lambda at: at.actuation.qfrc),
    "qacc": Field(ACC, lambda at: at.solution.accelerations.qacc),
    "cfrc_ext": _about_the_centre(ACC, 6, Readings.external_force),
}
