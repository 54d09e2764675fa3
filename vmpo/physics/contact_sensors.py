"""The sensors `touch` and `contact`. Only contacts with the ground reach them, since MuJoCo takes any other step."""

from typing import Any

import mujoco
import numpy as np

from vmpo.physics.constraints import Touch
from vmpo.physics.lanes import Array, Number, at_least, indicator
from vmpo.physics.readings import Readings
from vmpo.physics.spatial import cross, floats, join, norm
from vmpo.physics.zones import span_below

DATA = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")  # in the order of their bits
REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
_OBJECTS, _UP = mujoco.mjtObj, floats([0, 0, 1])


def touch(at: Readings, sensor: Any) -> Number:
    """The normal forces on the site's body, of the contacts from which a ray out of that body meets the site."""
    site, total = at.model.site(sensor.objid.item()), 0.0
    for each in at.touches:
        if each.pair.geom.body == site.body:
            total += each.force[2] * indicator(span_below(site, at.pose(site.frame), each.point)[1] > 0)
        elif at.model.ground and at.model.ground.body == site.body:
            total += each.force[2] * indicator(span_below(site, at.pose(site.frame), each.point)[0] < 0)
    return total


def contact(at: Readings, sensor: Any) -> Array:
    source, (data, reduction, slots) = at.model.source, settings(at.model.source, sensor.id)
    matches = []  # each with 1 where it counts, and the sign of its normal
    for each in at.touches:
        assert at.model.ground
        if sign := normal_sign(source, sensor, at.model.ground.id, each.pair.geom.id):
            matches.append((each, each.found * _is_inside(at, sensor, each), sign))
    if not matches:
        return floats(np.zeros(sensor.dim))
    count = sum(counts for _, counts, _ in matches)
    if reduction == "netforce":
        net = join(*map((_net(at, matches) | {"found": [count]}).get, data)) * indicator(count > 0)
        return join(net, np.zeros(sensor.dim - len(net)))

    rows = [join(*map((_describe(at, each, sign) | {"found": [count]}).get, data)) for each, _, sign in matches]
    keys = [{"mindist": each.distance, "maxforce": -(each.force @ each.force)}.get(reduction, 0.0) for each, *_ in matches]
    filled = floats(np.zeros((slots, len(rows[0]))))
    for index, (row, key, (_, counts, _)) in enumerate(zip(rows, keys, matches, strict=True)):
        ahead = [1 - indicator(other > key) for other in keys[:index]] + [indicator(other < key) for other in keys[index:]]
        rank = sum(is_ahead * other[1] for is_ahead, other in zip(ahead, matches, strict=True))
        for slot in range(min(slots, len(rows))):
            filled[slot] += row * (counts * indicator(abs(rank - slot) < 0.5))
    return filled


def settings(source: mujoco.MjModel, index: int) -> tuple[list[str], str, int]:
    """A contact sensor's `data`, `reduce` and `num`."""
    bits, reduction, slots = source.sensor_intprm[index, :3].tolist()
    return [name for bit, name in enumerate(DATA) if bits >> bit & 1], REDUCTIONS[reduction], slots


def normal_sign(source: mujoco.MjModel, sensor: Any, ground: int, geom: int) -> int:
    """1 if a contact sensor reports this pair with the normal upwards, -1 if downwards, and 0 if it does not match."""
    first, second = (sensor.objtype, sensor.objid), (sensor.reftype, sensor.refid)
    if _names(source, *first, ground) and _names(source, *second, geom):
        return 1
    return -(_names(source, *first, geom) and _names(source, *second, ground))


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


def _is_inside(at: Readings, sensor: Any, each: Touch) -> Number:
    if sensor.objtype != int(_OBJECTS.mjOBJ_SITE):
        return 1.0
    site = at.model.site(sensor.objid.item())
    enters, leaves = span_below(site, at.pose(site.frame), each.point)
    return indicator(enters < 0) * indicator(leaves > 0)


def _describe(at: Readings, each: Touch, sign: int) -> dict[str, Any]:
    """Forces and velocities are in the contact's frame, which keeps its third axis when the other two turn round."""
    axes, link = np.array([_UP * sign, each.tangent * sign, cross(_UP, each.tangent)]) * sign, each.pair.geom.frame.link
    return {
        "force": axes @ each.force,
        "torque": np.zeros(3),
        "dist": [each.distance],
        "pos": at.in_world(each.point),
        "normal": _UP * sign,
        "tangent": each.tangent * sign,
        "linvel": axes @ at.velocity_at(link, each.point),
        "angvel": axes @ at.spin(each.pair.geom.frame),
    }


def _net(at: Readings, matches: list[tuple[Touch, Number, int]]) -> dict[str, Any]:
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
