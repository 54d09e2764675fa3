"""The sensors `touch` and `contact`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from vmpo.physics.constraints import Touch
from vmpo.physics.lanes import Array, Number, are_zero, at_least, indicator
from vmpo.physics.model import Link, Pair
from vmpo.physics.readings import Readings
from vmpo.physics.spatial import cross, floats, join, norm, point_jacobian
from vmpo.physics.zones import span

DATA = (
    "found",
    "force",
    "torque",
    "dist",
    "pos",
    "normal",
    "tangent",
    "linvel",
    "angvel",
)  # in the order of their bits
REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
_OBJECTS, _UP = mujoco.mjtObj, floats([0, 0, 1])


class _Match(NamedTuple):
    """A contact that a sensor may report."""

    touch: Touch
    counts: Number  # 1 where it is there, and within the sensor's site if it has one
    sign: Number  # of its normal


def touch(at: Readings, sensor: Any) -> Number:
    """The normal forces on the site's body, of the contacts from which a ray out of that body meets the site."""
    site, total = at.model.site(sensor.objid.item()), 0.0
    for each in at.touches:
        if not are_zero(side := each.side(lambda geom: geom.body == site.body)):
            _, leaves = span(site, at.pose(site.frame), each.point, each.normal * -side)
            total += each.force @ each.normal * abs(side) * indicator(leaves > 0)
    return total


def contact(at: Readings, sensor: Any) -> Array:
    (data, reduction, slots), matches = settings(at.model.source, sensor.id), _matches(at, sensor)
    filled, count = floats(np.zeros((slots, sensor.dim.item() // slots))), sum(each.counts for each in matches)

    def as_row(values: dict[str, Any]) -> Array:
        return join(*([count] if name == "found" else values[name] for name in data))

    if reduction == "netforce" and matches:
        filled[0] = as_row(_net(at, matches)) * indicator(count > 0)
        return filled
    for match, rank in zip(matches, _ranks(matches, reduction), strict=True):
        row = as_row(_describe(at, match))
        for slot in range(min(slots, len(matches))):
            filled[slot] += row * (match.counts * indicator(abs(rank - slot) < 0.5))
    return filled


def settings(source: mujoco.MjModel, index: int) -> tuple[list[str], str, int]:
    """A contact sensor's `data`, `reduce` and `num`."""
    bits, reduction, slots = source.sensor_intprm[index, :3].tolist()
    return [name for bit, name in enumerate(DATA) if bits >> bit & 1], REDUCTIONS[reduction], slots


def normal_sign(source: mujoco.MjModel, sensor: Any, one: int, other: int) -> int:
    """1 if a contact sensor reports this pair of geoms with its own normal, -1 if turned round, and 0 if not at all."""
    first, second = (sensor.objtype, sensor.objid), (sensor.reftype, sensor.refid)
    if _names(source, *first, one) and _names(source, *second, other):
        return 1
    return -(_names(source, *first, other) and _names(source, *second, one))


def _names(source: mujoco.MjModel, kind: np.ndarray, index: np.ndarray, geom: int) -> bool:
    body = source.geom_bodyid[geom]
    match mujoco.mjtObj(kind.item()):
        case _OBJECTS.mjOBJ_GEOM:
            return geom == index.item()
        case _OBJECTS.mjOBJ_BODY:
            return bool(body == index)
        case _OBJECTS.mjOBJ_XBODY:  # a subtree
            while body > index:
                body = source.body_parentid[body]
            return bool(body == index)
    return True


def _matches(at: Readings, sensor: Any) -> list[_Match]:
    def sign_of(pair: Pair) -> int:
        return normal_sign(at.model.source, sensor, pair.first.id, pair.second.id)

    signs = [(each, sign) for each in at.touches if not are_zero(sign := each.of_pair(sign_of))]
    return [_Match(each, each.found * abs(sign) * _is_inside(at, sensor, each), sign) for each, sign in signs]


def _ranks(matches: list[_Match], reduction: str) -> Iterator[Number]:
    """For each, how many of those that count come before it. Of two with the same key, the earlier does."""
    keys = [
        {"mindist": each.distance, "maxforce": -(each.force @ each.force)}.get(reduction, 0) for each, *_ in matches
    ]
    for index, key in enumerate(keys):
        ahead = [1 - indicator(other > key) for other in keys[:index]]
        ahead += [indicator(other < key) for other in keys[index:]]
        yield sum(is_ahead * other.counts for is_ahead, other in zip(ahead, matches, strict=True))


def _is_inside(at: Readings, sensor: Any, each: Touch) -> Number:
    if sensor.objtype != int(_OBJECTS.mjOBJ_SITE):
        return 1.0
    site = at.model.site(sensor.objid.item())
    enters, leaves = span(site, at.pose(site.frame), each.point, _UP)
    return indicator(enters < 0) * indicator(leaves > 0)


def _describe(at: Readings, match: _Match) -> dict[str, Any]:
    """Forces and velocities are in the contact's frame, which keeps its third axis when the other two turn round."""
    each, _, sign = match
    axes = np.array([each.normal, each.tangent, cross(each.normal, each.tangent) * sign])
    motion = np.sum([_motion(at, each, link) for link in at.model.links], 0)
    return {
        "force": axes @ each.force,
        "torque": np.zeros(3),
        "dist": [each.distance],
        "pos": at.in_world(each.point),
        "normal": each.normal * sign,
        "tangent": each.tangent * sign,
        "linvel": axes @ (point_jacobian(each.point) @ motion),
        "angvel": axes @ motion[:3],
    }


def _motion(at: Readings, each: Touch, link: Link) -> Array:
    """[6]: the link's part in the second geom's motion against the first's."""
    return at.solution.kinematics.velocity[link] * each.side(lambda geom: geom.frame.link is link)


def _net(at: Readings, matches: list[_Match]) -> dict[str, Any]:
    """One contact in the world's axes, at the mean of the points by the sizes of their forces."""
    forces = np.array([each.force * (counts * sign) for each, counts, sign in matches], object)
    points, sizes = np.array([each.point for each, *_ in matches]), np.array([norm(force) for force in forces])
    share = sizes * (1 / at_least(sizes.sum(), 1e-15))
    centre = share @ points
    return {
        "force": forces.sum(0),
        "torque": sum(map(cross, points - centre, forces)),
        "dist": [0.0],
        "pos": at.in_world(centre) * indicator(sizes.sum() > 0),
        "normal": [1.0, 0.0, 0.0],
        "tangent": [0.0, 1.0, 0.0],
    }
