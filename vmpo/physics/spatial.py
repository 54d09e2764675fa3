"""Rotations and spatial algebra, as in Featherstone's Rigid Body Dynamics Algorithms, chapter 2.

A spatial vector is [6]: angular, then linear.
"""

import math
from typing import Any

import numpy as np

from vmpo.physics.lanes import Array, Lanes, Number, sinc_and_cos, sqrt, where


def floats(values: Any) -> Any:
    """As Python's floats. NumPy's own would take a comparison with `Lanes` upon themselves."""
    return np.asarray(values, float).astype(object)[()]


def join(*parts: Array | list) -> Array:
    return np.concatenate([np.asarray(part, object) for part in parts])


def skew(vector: Array) -> Array:
    """The matrix of `cross(vector, .)`."""
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def cross(left: Array, right: Array) -> Array:
    return skew(left) @ right


def symmetric(matrix: Array) -> Array:
    """Mirror the upper triangle, so that the lower is never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)


def cross_motion(velocity: Array, motion: Array) -> Array:
    spin, drift = velocity[:3], velocity[3:]
    return join(cross(spin, motion[:3]), cross(spin, motion[3:]) + cross(drift, motion[:3]))


def cross_force(velocity: Array, force: Array) -> Array:
    spin, drift = velocity[:3], velocity[3:]
    return join(cross(spin, force[:3]) + cross(drift, force[3:]), cross(spin, force[3:]))


def point_jacobian(point: Array) -> Array:
    """[3, 6]: maps a body's spatial motion to a point's. Its transpose maps a force there to a spatial force."""
    return np.hstack([skew(point).T, np.eye(3)])


def rigid_inertia(mass: Number, centre: Array, about_centre: Array) -> Array:
    """[6, 6], from the rotational inertia [3, 3] about the centre of mass."""
    moment = skew(centre * mass)
    return symmetric(np.block([[about_centre + moment @ skew(centre).T, moment], [moment.T, mass * np.eye(3)]]))


def axis_rotation(axis: Array, angle: Lanes) -> Array:
    """Rodrigues' formula, from the half angle. Shifting the half angle by pi changes neither product below."""
    (sin, cos, _), generator = _half_angle(angle), skew(axis)
    return np.eye(3) + generator * (2 * sin * cos) + generator @ generator * (2 * sin * sin)


def axis_quaternion(axis: Array, angle: Lanes) -> Array:
    sin, cos, turns = _half_angle(angle)
    is_odd = abs(turns / 2 - (turns / 2).intrinsic("nearbyint")) > 0.25
    return join([cos], axis * sin) * where(is_odd, -1.0, 1.0)


def _half_angle(angle: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The sine and cosine of half of what is left of the angle after its whole turns, and the number of those."""
    turns = (angle / (2 * math.pi)).intrinsic("nearbyint")
    half = angle / 2 - turns * math.pi
    sinc, cos = sinc_and_cos(half * half)
    return half * sinc, cos, turns


def norm(vector: Array) -> Number:
    return sqrt(vector @ vector)


def normalised(vector: Array) -> Array:
    return vector * (1 / norm(vector))


def direction(vector: Array, otherwise: Array) -> Array:
    """The unit vector, or `otherwise` where the vector has no length."""
    length = norm(vector)
    scale = 1 / where(is_short := length < 1e-15, 1.0, length)
    return np.array([where(is_short, other, each * scale) for each, other in zip(vector, otherwise, strict=True)])


def quaternion_rotation(quaternion: Array) -> Array:
    generator = skew(quaternion[1:])
    return np.eye(3) + 2 * (generator * quaternion[0] + symmetric(generator @ generator))


def quaternion_product(left: Array, right: Array) -> Array:
    vector = right[1:] * left[0] + left[1:] * right[0] + cross(left[1:], right[1:])
    return join([left[0] * right[0] - left[1:] @ right[1:]], vector)
