"""Where a line passes through a site, which is how sensors tell the contacts that are theirs."""

from functools import reduce

import numpy as np

from vmpo.physics.kinematics import Pose
from vmpo.physics.lanes import Array, Number, at_least, at_most, sqrt, where
from vmpo.physics.model import Geom
from vmpo.physics.pairs import BOX, CAPSULE, ELLIPSOID, SPHERE
from vmpo.physics.spatial import floats

Span = tuple[Number, Number]  # the distances at which a line enters and leaves. They are out of order if it misses
_FAR, _TINY = 1e6, 1e-12


def span(site: Geom, pose: Pose, place: Array, towards: Array) -> Span:
    """How far from `place`, in the direction `towards`, the site begins and ends. A negative distance is behind it."""
    start, heading, (radius, half_length, _) = (
        (place - pose.position) @ pose.rotation,
        towards @ pose.rotation,
        site.size,
    )
    if site.kind == BOX:
        return reduce(_both, map(_slab, start, heading, site.size))
    if site.kind in (SPHERE, ELLIPSOID):
        return _round(start, heading, floats(site.size) if site.kind == ELLIPSOID else radius)
    cylinder = _both(_round(start[:2], heading[:2], radius), _slab(start[2], heading[2], half_length))
    if site.kind != CAPSULE:
        return cylinder
    ends = [_round(start + floats([0, 0, end]), heading, radius) for end in (half_length, -half_length)]
    return reduce(_either, ends, cylinder)


def _slab(start: Number, heading: Number, half: float) -> Span:
    return _round(np.array([start], object), np.array([heading], object), half)


def _round(start: Array, heading: Array, radii: Array | float) -> Span:
    """Through an ellipsoid about 0, in any number of dimensions."""
    start, heading = start / radii, heading / radii
    speed = at_least(heading @ heading, _TINY)
    middle = -(start @ heading) / speed
    nearest = start + heading * middle
    room = 1 - nearest @ nearest
    half = sqrt(at_least(room, 0.0) / speed)
    return _or_missed(middle - half, middle + half, room < 0)


def _both(first: Span, second: Span) -> Span:
    enters, leaves = at_least(first[0], second[0]), at_most(first[1], second[1])
    return _or_missed(enters, leaves, enters > leaves)


def _either(first: Span, second: Span) -> Span:
    return at_most(first[0], second[0]), at_least(first[1], second[1])


def _or_missed(enters: Number, leaves: Number, misses: Number) -> Span:
    return where(misses, _FAR, enters), where(misses, -_FAR, leaves)
