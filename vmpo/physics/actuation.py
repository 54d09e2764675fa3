"""The forces of motors, servos and other affine actuators (MuJoCo's mj_fwdActuation)."""

from typing import NamedTuple

import numpy as np

from vmpo.physics.lanes import Array, Number, clip, indicator
from vmpo.physics.model import Model
from vmpo.physics.spatial import floats, join


class Actuation(NamedTuple):
    length: Array  # [nu]
    velocity: Array  # [nu]
    force: Array  # [nu]
    qfrc: Array  # [nv]
    damping: Array  # [nv] how much qfrc falls for each unit of the dof's velocity


def actuate(model: Model, qpos: Array, qvel: Array, ctrl: Array) -> Actuation:
    result = Actuation(*floats(np.zeros((3, len(ctrl)))), *floats(np.zeros((2, len(qvel)))))
    for index, actuator in enumerate(model.actuators):
        joint, gear = actuator.joint, actuator.gear
        terms = join([1.0, qpos[joint.qpos] * gear, qvel[joint.dof] * gear])
        control = clip(ctrl[index], *actuator.ctrl_limits) if actuator.ctrl_limits else ctrl[index]
        force, is_free = _limited(actuator.gain @ terms * control + actuator.bias @ terms, actuator.force_limits)
        result.length[index], result.velocity[index], result.force[index] = *terms[1:], force
        result.qfrc[joint.dof] += force * gear
        result.damping[joint.dof] -= (actuator.gain[2] * control + actuator.bias[2]) * gear * gear * is_free
    for joint in model.joints:
        result.qfrc[joint.dof], is_free = _limited(result.qfrc[joint.dof], joint.force_limits)
        result.damping[joint.dof] *= is_free
    return result


def _limited(force: Number, limits: Array | list[float] | None) -> tuple[Number, Number]:
    """The force within its limits, and 1 where it is at neither."""
    if limits is None:
        return force, 1.0
    return clip(force, *limits), indicator(force > limits[0]) * indicator(force < limits[1])
