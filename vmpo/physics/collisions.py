"""Where a geom meets the ground, and whether two limbs may be touching (MuJoCo's mj_collision)."""

import math
from collections.abc import Callable
from itertools import product

import mujoco
import numpy as np

from vmpo.physics.kinematics import Kinematics, Pose
from vmpo.physics.lanes import Array, Number, at_least, clip, indicator, sqrt, where
from vmpo.physics.model import Geom, Model
from vmpo.physics.spatial import cross, direction, floats, join, norm

SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
)
_UP = floats([0, 0, 1])
_ROUNDING = 1.01  # limbs are taken to be this much larger than they are


def _sphere(link: Pose, geom: Geom) -> list[Array]:
    return [link.point(geom.frame.position) - _UP * geom.size[0]]


def _capsule(link: Pose, geom: Geom) -> list[Array]:
    half = geom.frame.rotation[:, 2] * geom.size[1]
    return [link.point(geom.frame.position + end) - _UP * geom.size[0] for end in (half, -half)]


def _cylinder(link: Pose, geom: Geom) -> list[Array]:
    """The lowest point of each rim, and two more on the lower rim, which make an even triangle with the first."""
    (radius, half_length, _), pose = geom.size, link.of(geom.frame)
    x, y, z = axis = _downwards(pose.rotation[:, 2])
    rim = direction(join([x * z, y * z, -(x * x + y * y)]), otherwise=pose.rotation[:, 0]) * radius
    lower, upper = pose.position + axis * half_length, pose.position - axis * half_length
    side = cross(rim, axis) * (math.sqrt(3) / 2)
    return [lower + rim, upper + rim, lower - rim / 2 + side, lower - rim / 2 - side]


def _box(link: Pose, geom: Geom) -> list[Array]:
    """The lower end of each of the four diagonals."""
    corners = [geom.frame.rotation @ (floats([x, y, 1]) * geom.size) for x, y in product((-1, 1), repeat=2)]
    centre = link.point(geom.frame.position)
    return [centre + _downwards(link.rotation @ corner) for corner in corners]


# For each type of geom, the points of its surface at which a contact with the ground can form, each [3].
LOWEST_POINTS: dict[int, Callable[[Pose, Geom], list[Array]]] = {
    SPHERE: _sphere,
    CAPSULE: _capsule,
    CYLINDER: _cylinder,
    BOX: _box,
}
POINT_COUNTS = {SPHERE: 1, CAPSULE: 2, CYLINDER: 4, BOX: 4}


def ground_tangent(link: Pose, geom: Geom) -> Array:
    """[2]: the first axis of the friction pyramid. A capsule's follows its shadow on the ground."""
    if geom.kind != CAPSULE:
        return floats([0, 1])
    return direction(link.rotation[:2] @ geom.frame.rotation[:, 2], otherwise=floats([1, 0]))


def limbs_touch(model: Model, kinematics: Kinematics) -> Number:
    """1 where two limbs may be within their margin. Such a contact closes a loop, which the solver cannot hold.

    They are apart if their shadows on some line are. It tries the line between the nearest points of their axes,
    which decides it for spheres and capsules, and the normals of their flat faces.
    """
    touching: Number = 0.0
    for first, second, margin in model.limb_pairs:
        poses = kinematics.of(first.frame), kinematics.of(second.frame)
        apart = poses[1].position - poses[0].position
        lines = [_between(apart, _core(first, poses[0]), _core(second, poses[1]))]
        for geom, pose in zip((first, second), poses, strict=True):
            lines += {BOX: list(pose.rotation.T), CYLINDER: [pose.rotation[:, 2]]}.get(geom.kind, [])
        overlap: Number = 1.0
        for line in lines:
            length = norm(line)
            reach = _reach(first, poses[0], line, length) + _reach(second, poses[1], line, length) + length * margin
            overlap = where(abs(apart @ line) > reach, 0.0, overlap)
        touching = at_least(touching, overlap)
    return touching


def _downwards(vector: Array) -> Array:
    return vector * (1 - 2 * indicator(vector[2] > 0))


def _core(geom: Geom, pose: Pose) -> tuple[Array, float]:
    """The direction [3] and the half length of the segment that runs along the geom."""
    if geom.kind == BOX:
        return pose.rotation[:, np.argmax(geom.size)], max(geom.size)
    return pose.rotation[:, 2], 0.0 if geom.kind == SPHERE else geom.size[1]


def _between(apart: Array, first: tuple[Array, float], second: tuple[Array, float]) -> Array:
    """From the point of one segment to that of another at which they are nearest. `apart` joins their middles."""
    (along_first, first_half), (along_second, second_half) = first, second
    cosine, on_first, on_second = along_first @ along_second, apart @ along_first, apart @ along_second
    s = clip((on_first - cosine * on_second) / clip(1 - cosine * cosine, 1e-7, 1.0), -first_half, first_half)
    t = clip(s * cosine - on_second, -second_half, second_half)
    s = clip(t * cosine + on_first, -first_half, first_half)
    return apart + along_second * t - along_first * s


def _reach(geom: Geom, pose: Pose, line: Array, length: Number) -> Number:
    """The largest product of `line` with a point of the geom, from its centre."""
    local = abs(line @ pose.rotation)
    if geom.kind == BOX:
        return local @ floats(geom.size) * _ROUNDING
    across = sqrt(local[:2] @ local[:2]) if geom.kind == CYLINDER else length
    return across * (geom.size[0] * _ROUNDING) + local[2] * (0.0 if geom.kind == SPHERE else geom.size[1])
