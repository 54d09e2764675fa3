"""A compiled model's parts and settings, as its XML has them."""

from typing import Any

import mujoco
import numpy as np

_TAGS = {"jnt": "joint", "dof": "joint", "actuator": "general"}
_ATTRIBUTES = {"actgravcomp": "actuatorgravcomp", "stiffnesspoly": "stiffness", "dampingpoly": "damping"}
_ATTRIBUTES |= {"history": "nsample", "historyadr": "nsample", "fluid": "fluidshape"}
_KEYWORDS = {
    "cone": mujoco.mjtCone,
    "integrator": mujoco.mjtIntegrator,
    "jnt_type": mujoco.mjtJoint,
    "geom_type": mujoco.mjtGeom,
    "actuator_dyntype": mujoco.mjtDyn,
    "actuator_gaintype": mujoco.mjtGain,
    "actuator_biastype": mujoco.mjtBias,
}


def keyword(member: Any) -> str:
    """Such as "elliptic" for mjCONE_ELLIPTIC."""
    return member.name.partition("_")[2].lower()


def attribute(field: str, value: Any, written: str = "") -> str:
    """Such as cone="elliptic". `written` is its name in the XML, if that is not the field's."""
    text = keyword(_KEYWORDS[field](value)) if field in _KEYWORDS else " ".join(f"{each:g}" for each in np.ravel(value))
    return f'{written or field}="{text}"'


def element(model: mujoco.MjModel, kind: str, index: int | np.integer, field: str) -> tuple[str, str]:
    """Such as <joint type="ball">, and the part's name. The field is MjModel's `kind_field`."""
    value = getattr(model, f"{kind}_{field}")[index]
    # The fields that the XML names otherwise also hold its values otherwise.
    written = f'{_ATTRIBUTES[field]}="..."' if field in _ATTRIBUTES else attribute(f"{kind}_{field}", value, field)
    return f"<{_TAGS.get(kind, kind)} {written}>", name_of(model, kind, index)


def name_of(model: mujoco.MjModel, kind: str, index: int | np.integer) -> str:
    if kind == "dof":
        kind, index = "jnt", model.dof_jntid[index]
    name = getattr(model, kind)(int(index)).name
    if not name and kind in ("geom", "jnt"):
        return f"in body {name_of(model, 'body', getattr(model, f'{kind}_bodyid')[index])}"
    return name or f"number {index}"
