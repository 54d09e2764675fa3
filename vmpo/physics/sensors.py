"""MuJoCo's sensors, by their names in the XML."""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from vmpo.physics.contact_sensors import contact, touch
from vmpo.physics.lanes import Array, clip
from vmpo.physics.model import Frame, Joint
from vmpo.physics.readings import Readings
from vmpo.physics.spatial import cross, floats, quaternion_product

Sensor = Any  # MuJoCo's view of one, as from `model.sensor(name)`
_TAGS = {"jointactfrc": "jointactuatorfrc", "tendonactfrc": "tendonactuatorfrc", "geomdist": "distance"}
_WORLD = Frame(None, floats([0, 0, 0]), floats([1, 0, 0, 0]))
_OBJECTS = mujoco.mjtObj


def tag(sensor: Sensor) -> str:
    name = mujoco.mjtSensor(sensor.type.item()).name.removeprefix("mjSENS_").lower()
    return _TAGS.get(name, name)


def read_sensor(at: Readings, index: int) -> Array:
    sensor = at.model.source.sensor(index)
    values = np.array(SENSORS[tag(sensor)](at, sensor), object).ravel()
    is_clipped = sensor.datatype in (
        int(mujoco.mjtDataType.mjDATATYPE_REAL),
        int(mujoco.mjtDataType.mjDATATYPE_POSITIVE),
    )
    if (cutoff := sensor.cutoff.item()) > 0 and is_clipped and tag(sensor) != "contact":
        return np.array([clip(each, -cutoff, cutoff) for each in values])
    return values


def _frame(at: Readings, kind: Any, index: Any) -> Frame:
    match mujoco.mjtObj(kind.item()):
        case _OBJECTS.mjOBJ_BODY:
            return at.model.masses[index.item()].frame
        case _OBJECTS.mjOBJ_XBODY:
            return at.model.frames[index.item()]
        case _OBJECTS.mjOBJ_GEOM:
            return at.model.geoms[index.item()].frame
    return at.model.site(index.item()).frame


def _in_own_axes(read: Callable[[Readings, Frame], Array]) -> Callable[[Readings, Sensor], Array]:
    def sense(at: Readings, sensor: Sensor) -> Array:
        frame = _frame(at, sensor.objtype, sensor.objid)
        return read(at, frame) @ at.pose(frame).rotation

    return sense


def _with_reference(read: Callable[[Readings, Frame, Frame], Array]) -> Callable[[Readings, Sensor], Array]:
    def sense(at: Readings, sensor: Sensor) -> Array:
        reference = _frame(at, sensor.reftype, sensor.refid) if sensor.refid >= 0 else _WORLD
        return read(at, _frame(at, sensor.objtype, sensor.objid), reference)

    return sense


def _relative(read: Callable[[Readings, Frame, Frame], Array]) -> Callable[[Readings, Sensor], Array]:
    """A vector, which the sensor gives in the axes of its reference frame."""
    return _with_reference(lambda at, frame, other: read(at, frame, other) @ at.pose(other).rotation)


def _offset(at: Readings, frame: Frame, reference: Frame) -> Array:
    return at.position(frame) - at.position(reference)


def _linear_velocity(at: Readings, frame: Frame, reference: Frame) -> Array:
    return at.velocity(frame) - at.velocity(reference) + cross(_offset(at, frame, reference), at.spin(reference))


def _quaternion(at: Readings, frame: Frame, reference: Frame) -> Array:
    return quaternion_product(at.quaternion(reference) * floats([1, -1, -1, -1]), at.quaternion(frame))


def _internal(part: slice) -> Callable[[Readings, Sensor], Array]:
    def sense(at: Readings, sensor: Sensor) -> Array:
        pose = at.pose((site := at.model.site(sensor.objid.item())).frame)
        return at.internal_force(site.body, pose.position)[part] @ pose.rotation

    return sense


def _joint(at: Readings, sensor: Sensor) -> Joint:
    return at.model.joints[sensor.objid.item()]


SENSORS: dict[str, Callable[[Readings, Sensor], Any]] = {
    "accelerometer": _in_own_axes(lambda at, frame: at.acceleration(frame)[3:]),
    "gyro": _in_own_axes(Readings.spin),
    "velocimeter": _in_own_axes(Readings.velocity),
    "force": _internal(np.s_[3:]),
    "torque": _internal(np.s_[:3]),
    "magnetometer": _in_own_axes(lambda at, _: floats(at.model.source.opt.magnetic)),
    "framepos": _relative(_offset),
    "framequat": _with_reference(_quaternion),
    "framexaxis": _relative(lambda at, frame, _: at.pose(frame).rotation[:, 0]),
    "frameyaxis": _relative(lambda at, frame, _: at.pose(frame).rotation[:, 1]),
    "framezaxis": _relative(lambda at, frame, _: at.pose(frame).rotation[:, 2]),
    "framelinvel": _relative(_linear_velocity),
    "frameangvel": _relative(lambda at, frame, reference: at.spin(frame) - at.spin(reference)),
    "framelinacc": _with_reference(lambda at, frame, _: at.acceleration(frame)[3:]),
    "frameangacc": _with_reference(lambda at, frame, _: at.acceleration(frame)[:3]),
    "jointpos": lambda at, sensor: at.qpos[_joint(at, sensor).qpos],
    "jointvel": lambda at, sensor: at.qvel[_joint(at, sensor).dof],
    "jointactuatorfrc": lambda at, sensor: at.actuation.qfrc[_joint(at, sensor).dof],
    "tendonpos": lambda at, sensor: at.model.tendons[sensor.objid.item()].of_qpos @ at.qpos,
    "tendonvel": lambda at, sensor: at.model.tendons[sensor.objid.item()].jacobian @ at.qvel,
    "actuatorpos": lambda at, sensor: at.actuation.length[sensor.objid],
    "actuatorvel": lambda at, sensor: at.actuation.velocity[sensor.objid],
    "actuatorfrc": lambda at, sensor: at.actuation.force[sensor.objid],
    "subtreecom": lambda at, sensor: at.in_world(at.subtree_centre(sensor.objid.item())),
    "subtreelinvel": lambda at, sensor: at.subtree_velocity(sensor.objid.item()),
    "subtreeangmom": lambda at, sensor: at.subtree_momentum(sensor.objid.item()),
    "touch": touch,
    "contact": contact,
    "clock": lambda at, _: at.time,
}
