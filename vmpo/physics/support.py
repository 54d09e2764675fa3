"""Which models the kernel can step.

These are lists of what is supported. Whatever they do not name must be as in a plain model, so a feature
that a later MuJoCo adds is refused without anyone having heard of it.
"""

import re
from collections.abc import Iterator

import mujoco
import numpy as np

from vmpo.physics.model import FREE, HINGE, SLIDE
from vmpo.physics.pairs import ground_contacts, limb_pairs

_PLAIN = """<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>
<actuator><motor joint="j"/></actuator></mujoco>"""

# MjModel's counts that may be above 0: the tree, sizes that follow from it, and what is only drawn or stored.
_COUNTS = re.compile(
    r"n(q|v|u|out|actuator|body|jnt|geom|tree|B|C|D|M|Jmom|arena|buffer|bvh|bvhstatic|conmax|jmax"
    r"|site|cam|light|mat|tex|texdata|mesh.*|polygonmax|key|names.*|paths|numeric.*|text.*|tuple.*|user.*)"
)
_OPTIONS = {"timestep", "gravity", "integrator", "jacobian", "magnetic"}
# The fields that may differ from the plain model's: those that the kernel reads, then those that change no step.
_FIELDS = {
    "body": "parentid weldid jntnum pos quat ipos iquat mass inertia invweight0"
    " rootid treeid jntadr dofadr dofnum geomadr geomnum bvhadr bvhnum"
    " contype conaffinity margin sameframe simple subtreemass user",
    "jnt": "type bodyid qposadr dofadr pos axis stiffness limited range margin solref solimp actuatorid group user",
    "dof": "armature damping invweight0 bodyid jntid parentid treeid Madr M0 length simplenum solref solimp",
    "geom": "type bodyid pos quat size contype conaffinity condim friction margin priority solref solimp"
    " aabb rbound sameframe dataid matid rgba group castshadow user",
    "actuator": "trnid gear ctrllimited ctrlrange ctrladr outadr acc0 length0 lengthrange group user",
}
_WORDS = {"ntendon": "tendons", "neq": "equality constraints", "npair": "contact pairs", "nsensor": "sensors"}
_INTEGRATORS = (int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_RK4))
_ROUND = (int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE))
MOST_DOFS, MOST_GEOMS, MOST_LIMB_PAIRS = 64, 128, 500  # the time to compile grows with each


def objection(model: mujoco.MjModel) -> str | None:
    """The first unsupported feature, as a phrase that follows "the model has". None if all are supported."""
    checks = (_unlisted, _tree, _geoms, _constraints)  # each may rely on those before it
    return next((found for check in checks for found in check(model)), None)


def _unlisted(model: mujoco.MjModel) -> Iterator[str]:
    plain = mujoco.MjModel.from_xml_string(_PLAIN)
    counts = [name for name in dir(model) if isinstance(getattr(model, name), int) and name[0] == "n"]
    for name in sorted(counts, key=lambda name: name not in _WORDS):
        if getattr(model, name) and not _COUNTS.fullmatch(name):
            yield f"{_WORDS.get(name, 'a feature with')} {name} = {getattr(model, name)}"
    for name in dir(model.opt):
        value = getattr(model.opt, name)
        listed = name in _OPTIONS or name[0] == "_" or callable(value)
        if not listed and not np.array_equal(value, getattr(plain.opt, name)):
            yield f"the option {name} = {value}"
    for name in dir(model):
        (kind, _, field), value = name.partition("_"), getattr(model, name)
        unlisted = kind in _FIELDS and field not in _FIELDS[kind].split() and isinstance(value, np.ndarray)
        if unlisted and (value != getattr(plain, name)[-1]).any():
            yield f"a setting in {name}"
    if model.opt.integrator not in _INTEGRATORS:
        yield f"the integrator {mujoco.mjtIntegrator(model.opt.integrator).name}, not Euler or RK4"


def _tree(model: mujoco.MjModel) -> Iterator[str]:
    if model.ntree != 1 or not model.body_weldid[1:].all():
        yield "bodies that are not all one jointed tree"
    if model.nv > MOST_DOFS or model.ngeom > MOST_GEOMS:
        yield f"more than {MOST_DOFS} degrees of freedom or {MOST_GEOMS} geoms"
    if not np.isin(model.jnt_type, (FREE, SLIDE, HINGE)).all():
        yield "a ball joint"
    if model.jnt_type[0] == FREE:
        if model.jnt_stiffness[0] or model.dof_armature[:6].any() or model.dof_damping[:6].any():
            yield "a free joint with stiffness, armature or damping"
        if not model.actuator_trnid[:, 0].all():
            yield "a motor on its free joint"
    if (model.dof_damping < 0).any():
        yield "negative damping"
    if not np.bincount(model.body_weldid, model.body_mass)[model.jnt_bodyid].all():
        yield "a jointed body with no mass"


def _geoms(model: mujoco.MjModel) -> Iterator[str]:
    collides, fixed = (model.geom_contype | model.geom_conaffinity) != 0, model.geom_bodyid == 0
    planes = np.flatnonzero(collides & fixed)
    if len(planes) > 1 or (model.geom_type[planes] != mujoco.mjtGeom.mjGEOM_PLANE).any():
        yield "fixed geoms that collide, other than one plane"
    if model.geom_quat[planes, 1:].any():
        yield "a ground plane that is tilted or turned"
    for kind in model.geom_type[collides & ~fixed]:
        if kind not in _ROUND:
            yield f"a colliding geom of type {mujoco.mjtGeom(kind).name}, not a sphere or a capsule"
    if len(limb_pairs(model)) > MOST_LIMB_PAIRS:
        yield f"more than {MOST_LIMB_PAIRS} pairs of limbs that can touch"


def _constraints(model: mujoco.MjModel) -> Iterator[str]:
    contacts, limited = ground_contacts(model), model.jnt_limited.astype(bool)
    for contact in contacts:
        if contact.dim != 3:
            yield f"a ground contact with condim {contact.dim}, not 3"
    if (np.diff(model.jnt_range)[:, 0] <= 2 * model.jnt_margin)[limited].any():
        yield "a joint that is at both its limits at once"
    of_limits = zip(model.jnt_solref[limited], model.jnt_solimp[limited], strict=True)
    for solref, solimp in (*of_limits, *((contact.solref, contact.solimp) for contact in contacts)):
        if solref.min() <= 0:
            yield "a solref that is not a time constant and a damping ratio"
        if solimp[4] != 2 or solimp[2] < 1e-9:
            yield "a solimp with no width, or a power other than 2"
