"""Which models the kernel can step, and what in the others it cannot, in the words of their XML.

These are lists of what is supported. Whatever they do not name must be as in a plain model, so a feature
that a later MuJoCo adds is refused without anyone having heard of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from vmpo.physics.check import SOLVER_OPTIONS
from vmpo.physics.collisions import LOWEST_POINTS, POINT_COUNTS
from vmpo.physics.contact_sensors import normal_sign, settings
from vmpo.physics.fields import FIELDS
from vmpo.physics.integrators import EULER, IMPLICITFAST, RK4
from vmpo.physics.kernel import Uses
from vmpo.physics.model import FREE, HINGE, PARAMETERS, SLIDE
from vmpo.physics.pairs import geom_pairs, ground_contacts, limb_contacts, limb_pairs, listed_pairs
from vmpo.physics.sensors import SENSORS, tag
from vmpo.physics.wording import attribute, element, keyword, name_of

Objections = Iterator[tuple[str, str]]  # each is a feature, and the name of a part that has it, or ""
_PLAIN = """<mujoco><worldbody><geom name="a" size="1"/><body><joint name="j"/><geom name="b" size="1"/></body>
</worldbody><contact><pair geom1="a" geom2="b"/></contact><actuator><motor joint="j"/></actuator>
<tendon><fixed><joint joint="j" coef="1"/></fixed></tendon></mujoco>"""

# MjModel's counts that may be above 0: the tree, sizes that follow from it, what is only drawn or stored, what
# only a sensor or an actuator uses (which are then refused themselves), and the parts of what `_ELEMENTS` refuses.
_COUNTS = re.compile(
    r"n(q|v|u|out|actuator|body|jnt|geom|tree|B|C|D|M|Jmom|arena|buffer|bvh.*|oct|conmax|jmax|pair|exclude"
    r"|site|cam|light|mat|tex|texdata|mesh.*|hfield.*|skin.*|polygonmax|key|names.*|paths|numeric.*|text.*|tuple.*"
    r"|user.*|sensor.*|history|a|plugin.+|gravcomp|tendon|wrap|Jten|emax|flex.+|Jf.*)"
)
_ELEMENTS = {"neq": "<equality>", "nflex": "<flex>", "nmocap": '<body mocap="true">'}
_OPTIONS = {"timestep", "gravity", "integrator", "jacobian", "magnetic", "impratio", "solmix", *SOLVER_OPTIONS}
_OPTIONS |= {"ccd_iterations", "ccd_tolerance", "disableflags", "enableflags"}
_FLAGS = {"constraint", "contact", "limit", "frictionloss", "equality", "eulerdamp"}  # which may be switched
_FLAGS |= {"warmstart", "midphase", "island", "nativeccd", "multiccd", "autoreset", "energy"}
# The fields that may differ from the plain model's, because they are read, tested below, or change no step.
_FIELDS = {
    "body": "parentid weldid jntnum pos quat ipos iquat mass inertia invweight0 mocapid"
    " rootid treeid jntadr dofadr dofnum geomadr geomnum bvhadr bvhnum"
    " contype conaffinity margin sameframe simple subtreemass user",
    "jnt": "type bodyid qposadr dofadr pos axis stiffness limited range margin solref solimp actfrclimited actfrcrange"
    " actuatorid group user",
    "dof": "armature damping frictionloss invweight0 solref solimp"
    " bodyid jntid parentid treeid Madr M0 length simplenum",
    "geom": "type bodyid pos quat size contype conaffinity condim friction margin priority solref solimp solmix"
    " aabb rbound sameframe dataid matid rgba group castshadow user",
    "pair": "geom1 geom2 dim friction margin solref solimp signature",
    "tendon": "adr num limited range margin solref_lim solimp_lim stiffness lengthspring damping invweight0"
    " type length0 treeid treenum solref_fri solimp_fri actfrclimited actfrcrange actuatorid"
    " width matid rgba group user",
    "actuator": "trnid trntype gear gaintype gainprm biastype biasprm ctrllimited ctrlrange forcelimited forcerange"
    " ctrlspec ctrladr outadr acc0 length0 lengthrange actadr actnum actlimited actrange dynprm group user",
}
_ONLY_DRAWN = re.compile(r"\w+_(rgba|user|matid)|(mat|light|cam|key|numeric)_.*")
MOST_DOFS, MOST_GROUND_GEOMS, MOST_LIMB_PAIRS = 64, 128, 500  # the time to compile grows with each
_MOST_NAMES = 3


def objections(model: mujoco.MjModel, uses: Uses) -> list[str]:
    """Every unsupported feature, each as a phrase that follows "the model has"."""
    parts: defaultdict[str, dict[str, None]] = defaultdict(dict)
    checks = _counts, _options, _fields, _tree, _tendons, _actuators, _geoms, _constraints
    for feature, name in (*(each for check in checks for each in check(model)), *_asked_for(model, uses)):
        parts[feature] |= {name: None} if name else {}
    return [feature + _listed(list(names)) for feature, names in parts.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f" ({', '.join(names[:_MOST_NAMES])}{more})" if names else ""


def _counts(model: mujoco.MjModel) -> Objections:
    for name in dir(model):
        if name[0] == "n" and isinstance(count := getattr(model, name), int) and not _COUNTS.fullmatch(name):
            if name == "nplugin" and set(range(count)) - set(model.sensor_plugin):
                yield "<plugin>", ""
            elif name != "nplugin" and count:
                yield _ELEMENTS.get(name, f"a feature with {name} = {count}"), ""


def _options(model: mujoco.MjModel) -> Objections:
    options, plain = model.opt, mujoco.MjOption()
    for name in dir(options):
        value = getattr(options, name)
        is_listed = name in _OPTIONS or name[0] == "_" or callable(value)
        if not is_listed and not np.array_equal(value, getattr(plain, name)):
            yield f"<option {attribute(name, value)}>", ""
    if options.integrator not in (EULER, IMPLICITFAST, RK4):
        yield f"<option {attribute('integrator', options.integrator)}>", ""
    for kind, bits, state in (
        (mujoco.mjtDisableBit, options.disableflags, "disable"),
        (mujoco.mjtEnableBit, options.enableflags, "enable"),
    ):
        for name, bit in kind.__members__.items():
            if "_" in name and bits & int(bit) and keyword(bit) not in _FLAGS:
                yield f'<flag {keyword(bit)}="{state}">', ""


def _fields(model: mujoco.MjModel) -> Objections:
    plain = mujoco.MjModel.from_xml_string(_PLAIN)
    for name in dir(model):
        (kind, _, field), values = name.partition("_"), getattr(model, name)
        if kind in _FIELDS and field not in _FIELDS[kind].split() and isinstance(values, np.ndarray):
            for index in np.unique(np.nonzero(values != getattr(plain, name)[-1])[0]):
                yield element(model, kind, index, field)


def _tree(model: mujoco.MjModel) -> Objections:
    if model.ntree != 1:
        yield f"{model.ntree} separate trees of jointed bodies, not one", ""
    if model.nv > MOST_DOFS:
        yield f"more than {MOST_DOFS} degrees of freedom", ""
    masses = np.bincount(model.body_weldid, model.body_mass)
    for index, kind in enumerate(model.jnt_type):
        if kind not in (FREE, SLIDE, HINGE):
            yield element(model, "jnt", index, "type")
        if kind == FREE and model.jnt_stiffness[index]:
            yield 'stiffness on a <joint type="free">', name_of(model, "jnt", index)
        if not masses[model.jnt_bodyid[index]]:
            yield "a <body> with a joint and no mass", name_of(model, "body", model.jnt_bodyid[index])
    for index in np.flatnonzero(model.dof_damping < 0).tolist():
        yield element(model, "dof", index, "damping")
    if model.jnt_type.tolist() == [FREE] and model.opt.integrator == IMPLICITFAST:
        yield 'a lone free body, which <option integrator="implicitfast"> turns by a rule of its own', ""


def _tendons(model: mujoco.MjModel) -> Objections:
    for index in range(model.ntendon):
        name = name_of(model, "tendon", index)
        if model.wrap_type[model.tendon_adr[index]] != mujoco.mjtWrap.mjWRAP_JOINT:
            yield "a <spatial> tendon", name
        if model.tendon_damping[index] and model.opt.integrator == IMPLICITFAST:
            yield 'damping on a tendon, under <option integrator="implicitfast">', name


def _actuators(model: mujoco.MjModel) -> Objections:
    for index, transmission in enumerate(map(mujoco.mjtTrn, model.actuator_trntype)):
        name = name_of(model, "actuator", index)
        if keyword(transmission) not in ("joint", "jointinparent"):
            yield f"an actuator on a {keyword(transmission)}", name
        elif model.jnt_type[model.actuator_trnid[index, 0]] == FREE:
            yield 'an actuator on a <joint type="free">', name
        if keyword(mujoco.mjtGain(model.actuator_gaintype[index])) not in ("fixed", "affine"):
            yield element(model, "actuator", index, "gaintype")
        if keyword(mujoco.mjtBias(model.actuator_biastype[index])) not in ("none", "affine"):
            yield element(model, "actuator", index, "biastype")


def _geoms(model: mujoco.MjModel) -> Objections:
    pairs, is_fixed = np.array(geom_pairs(model), int).reshape(-1, 2), model.body_weldid[model.geom_bodyid] == 0
    colliding = np.unique(pairs[is_fixed[pairs].any(1)])  # two limbs may have any shapes
    planes = colliding[is_fixed[colliding] & (model.geom_type[colliding] == mujoco.mjtGeom.mjGEOM_PLANE)]
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    for index in colliding:
        name = name_of(model, "geom", index)
        if is_fixed[index] and index not in planes[:1]:
            yield "a fixed <geom> that collides, other than one plane", name
        elif is_fixed[index] and (data.geom_xmat[index] != np.eye(3).ravel()).any():
            yield "a plane that is tilted or turned", name
        elif not is_fixed[index] and model.geom_type[index] not in LOWEST_POINTS:
            shape = element(model, "geom", index, "type")[0]
            yield f"a {shape} that meets the ground, not a sphere, capsule, cylinder or box", name
    if len(limb_pairs(model)) > MOST_LIMB_PAIRS:
        yield f"more than {MOST_LIMB_PAIRS} pairs of limbs that can touch", ""
    if len(listed_pairs(model)) < model.npair:
        yield "a <pair> that is listed twice", ""


def _constraints(model: mujoco.MjModel) -> Objections:
    contacts, softness = ground_contacts(model), list[tuple[Any, Any, str]]()
    if len(contacts) > MOST_GROUND_GEOMS:
        yield f"more than {MOST_GROUND_GEOMS} geoms that can meet the ground", ""
    for contact in contacts + _limb_contacts(model):
        softness.append((contact.solref, contact.solimp, name := name_of(model, "geom", contact.geom2)))
        if contact.dim not in (1, 3):
            yield f'a contact with condim="{contact.dim}"', name
    for kind, written, suffix in (("jnt", "joint", ""), ("tendon", "tendon", "_lim")):
        fields = ("limited", "range", "margin", f"solref{suffix}", f"solimp{suffix}")
        limited, ranges, margins, solrefs, solimps = (getattr(model, f"{kind}_{field}") for field in fields)
        for index in np.flatnonzero(limited):
            softness.append((solrefs[index], solimps[index], name := name_of(model, kind, index)))
            if np.ptp(ranges[index]) <= 2 * margins[index]:
                yield f"a <{written}> whose margin reaches both its limits at once", name
    for dof in range(model.nv):  # any may be given friction later
        softness.append((model.dof_solref[dof], model.dof_solimp[dof], name_of(model, "dof", dof)))
    for solref, solimp, name in softness:
        if solref.min() <= 0:
            yield "a solref that is not a time constant and a damping ratio", name
        if solimp[4] != 2 or solimp[2] < 1e-9:
            yield "a solimp with no width, or with a power other than 2", name


def _limb_contacts(model: mujoco.MjModel) -> list[mujoco.MjContact]:
    """None where they are too many, which is refused anyway, and would take long to list."""
    return limb_contacts(model) if len(limb_pairs(model)) <= MOST_LIMB_PAIRS else []


def _asked_for(model: mujoco.MjModel, uses: Uses) -> Objections:
    for name in sorted(uses.fields - FIELDS.keys()):
        yield "a field that is read, and that lanes do not compute", name
    if "qacc" in uses.fields and model.opt.integrator == RK4:
        yield 'a field that is read, and that lanes do not compute under <option integrator="RK4">', "qacc"
    for name in sorted(uses.expanded - {*PARAMETERS}):
        if not _ONLY_DRAWN.fullmatch(name):
            yield "a field that is expanded, and that lanes keep constant", name
    for index in sorted(uses.sensors):
        sensor, name = model.sensor(index), name_of(model, "sensor", index)
        if (written := _unsupported_sensor(model, sensor)) is not None:
            yield f"a sensor <{tag(sensor)}{written}> that is read", name
        elif tag(sensor) in ("force", "torque") and not model.site_bodyid[sensor.objid.item()]:
            yield f"a sensor <{tag(sensor)}> that is read, on the world body", name


def _unsupported_sensor(model: mujoco.MjModel, sensor: Any) -> str | None:
    """The attributes that are at fault, which are none if its kind is."""
    if tag(sensor) not in SENSORS:
        return ""
    if int(mujoco.mjtObj.mjOBJ_CAMERA) in (sensor.objtype, sensor.reftype):
        return ' objtype="camera"'
    if model.sensor_history[sensor.id, 0]:
        return f' nsample="{model.sensor_history[sensor.id, 0]}"'
    if tag(sensor) == "contact":  # unless they are sorted, contacts come in an order that MuJoCo does not promise
        most = [(each, POINT_COUNTS.get(model.geom_type[each.geom2], 1)) for each in ground_contacts(model)]
        most += [(each, 1) for each in _limb_contacts(model)]
        matched = sum(count for each, count in most if normal_sign(model, sensor, *each.geom.tolist()))
        data, reduction, _ = settings(model, sensor.id)
        if reduction == "none" and data != ["found"] and matched > 1:
            return ' reduce="none"'
    return None
