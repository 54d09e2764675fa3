"""Where a geom meets the ground, and where two limbs come nearest (MuJoCo's mj_collision)."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from vmpo.physics.kinematics import Pose
from vmpo.physics.lanes import Array, Number, at_least, clip, indicator
from vmpo.physics.model import Geom
from vmpo.physics.pairs import BOX, CAPSULE, CYLINDER, SPHERE
from vmpo.physics.spatial import cross, direction, floats, join

_UP = floats([0, 0, 1])
_PARALLEL = 1e-6  # the square of the angle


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
    """[3]: the first axis of the friction pyramid. A capsule's follows its shadow on the ground."""
    if geom.kind != CAPSULE:
        return floats([0, 1, 0])
    return join(direction(link.rotation[:2] @ geom.frame.rotation[:, 2], otherwise=floats([1, 0])), [0.0])


class Segment(NamedTuple):
    """A sphere or a capsule is all that lies within its radius of one of these."""

    centre: Array  # [3]
    axis: Array  # [3], of length 1
    half_length: Number

    def nearest(self, point: Array) -> Array:
        return self.at((point - self.centre) @ self.axis)

    def at(self, distance: Number) -> Array:
        return self.centre + self.axis * clip(distance, -self.half_length, self.half_length)


class Nearest(NamedTuple):
    start: Array  # [3], on the first segment
    end: Array  # [3], on the second
    is_ambiguous: Number = 0.0  # 1 where they are parallel, so that MuJoCo makes two contacts


def between_segments(first: Segment, second: Segment) -> Nearest:
    apart, cosine = second.centre - first.centre, first.axis @ second.axis
    slant = 1 - cosine * cosine
    guess = first.at((apart @ first.axis - cosine * (apart @ second.axis)) / at_least(slant, 1e-15))
    end = second.nearest(guess)
    return Nearest(first.nearest(end), end, indicator(slant < _PARALLEL))


# By the types of two limbs, in MuJoCo's order. Any other pair is only watched.
NEAREST_POINTS: dict[tuple[int, int], Callable[[Segment, Segment], Nearest]] = {
    (SPHERE, SPHERE): lambda first, second: Nearest(first.centre, second.centre),
    (SPHERE, CAPSULE): lambda first, second: Nearest(first.centre, second.nearest(first.centre)),
    (CAPSULE, CAPSULE): between_segments,
}


def _downwards(vector: Array) -> Array:
    return vector * (1 - 2 * indicator(vector[2] > 0))
