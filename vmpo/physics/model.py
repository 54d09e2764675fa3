"""A MuJoCo model as a tree of rigid links. A link is a jointed body and all that is welded to it.

A parameter is a float where every simulation shares it, and `Lanes` where each has its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import mujoco
import numpy as np

from vmpo.physics.lanes import Array, Number, are_constant, are_zero, at_least
from vmpo.physics.pairs import ground_contacts, is_disabled, limb_contacts, listed_pairs, watched_pairs
from vmpo.physics.spatial import floats, quaternion_product, quaternion_rotation

FREE, SLIDE, HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "SLIDE", "HINGE"))
# The fields of MjModel in which simulations may differ.
PARAMETERS = (
    *("body_mass", "body_ipos", "body_inertia", "body_iquat", "body_invweight0", "geom_friction", "pair_friction"),
    *("dof_armature", "dof_damping", "dof_frictionloss", "dof_invweight0", "jnt_stiffness", "qpos0", "qpos_spring"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_gear", "actuator_forcerange", "opt.gravity"),
    "tendon_invweight0",
)
_UPRIGHT = floats([1, 0, 0, 0])
_LEAST_IMPEDANCE, _MOST_IMPEDANCE = 1e-4, 0.9999


class Softness(NamedTuple):
    """How a constraint yields, in the terms of MuJoCo's "Solver parameters"."""

    margin: Number
    time_constant: Number
    damping_ratio: Number
    least_impedance: Number
    most_impedance: Number
    midpoint: Number
    width: Number
    inverse_weight: Number


@dataclass(frozen=True, eq=False)
class Joint:
    kind: int
    qpos: int  # its first place in qpos
    dof: int  # and in qvel
    axis: Array
    anchor: Array
    reference: Number  # the qpos at which the link lies as the model draws it
    stiffness: Number
    spring_rest: Number
    limits: list[float] | None
    softness: Softness  # of its limits
    force_limits: list[float] | None  # of all its actuators together

    @property
    def dofs(self) -> range:
        return range(self.dof, self.dof + (6 if self.kind == FREE else 1))


@dataclass(frozen=True, eq=False)
class Frame:
    """A place on a link, in the link's own frame. The link is None for the world."""

    link: "Link | None"
    position: Array
    quaternion: Array

    @property
    def rotation(self) -> Array:
        """It is not kept, since `Lanes` that one branch of the kernel computed cannot be read in another."""
        return _tidy(quaternion_rotation(self.quaternion))

    def moved(self, position: Any, quaternion: Any) -> "Frame":
        """The frame that has this position and quaternion within this one."""
        turned = quaternion_product(self.quaternion, np.array(quaternion, object))
        return Frame(self.link, _tidy(self.position + self.rotation @ position), _tidy(turned))


@dataclass(frozen=True, eq=False)
class Mass:
    """A body's mass, and its moments of inertia [3] about the axes of a frame at its centre."""

    mass: Number
    frame: Frame
    moments: Array


@dataclass(frozen=True, eq=False)
class Link:
    mount: Frame  # on its parent
    joints: list[Joint]
    bodies: list[int]

    @property
    def parent(self) -> "Link | None":
        return self.mount.link

    @property
    def dofs(self) -> list[int]:
        return [dof for joint in self.joints for dof in joint.dofs]


@dataclass(frozen=True, eq=False)
class Geom:
    id: int
    kind: int
    body: int
    frame: Frame
    size: list[float]
    reach: float = 0.0  # of the sphere around it
    box: Any = None  # [2, 3]: the centre and the half sizes of the box around it, in its own frame


@dataclass(frozen=True, eq=False)
class Pair:
    """Two geoms that can touch. The normal points from the first, which may be the ground, to the second."""

    first: Geom
    second: Geom
    friction: Array  # [2] along the two tangents, or [0] with a condim of 1
    softness: Softness


@dataclass(frozen=True, eq=False)
class Tendon:
    """A fixed one, whose length is a weighted sum of joints' positions."""

    of_qpos: Array  # [nq]
    jacobian: Array  # [nv]
    stiffness: float
    slack: list[float]  # the lengths between which its spring is at rest
    damping: float
    limits: list[float] | None
    softness: Softness  # of its limits


@dataclass(frozen=True, eq=False)
class Actuator:
    """Its force is gain x ctrl + bias. Each of the two is a product of its [3] with 1, the length and the velocity."""

    joint: Joint
    gear: Number
    gain: Array
    bias: Array
    ctrl_limits: list[float] | None
    force_limits: Array | None


class Model:
    """What the kernel needs of a MuJoCo model to which `support` has no objection."""

    def __init__(self, source: mujoco.MjModel, parameter: Callable[[str, Any], Any]) -> None:
        """`parameter` gives the part of one of `PARAMETERS` that an index selects."""
        self.source, self._parameter, options = source, parameter, source.opt
        self.timestep, self.gravity = float(options.timestep), parameter("opt.gravity", ...)
        self.armature, self.damping = parameter("dof_armature", ...), parameter("dof_damping", ...)
        self.joints = [self._joint(index) for index in range(source.njnt)]
        self.floats = self.joints[0].kind == FREE
        self.actuators = [self._actuator(index) for index in range(source.nu)]
        self.tendons = [self._tendon(index) for index in range(source.ntendon)]

        self.links: list[Link] = []  # parents first
        self.frames = [Frame(None, floats([0, 0, 0]), _UPRIGHT)]  # by body
        for body in range(1, source.nbody):
            frame = self.frames[source.body_parentid[body]].moved(source.body_pos[body], source.body_quat[body])
            if joints := [self.joints[index] for index in np.flatnonzero(source.jnt_bodyid == body)]:
                self.links.append(Link(frame, joints, np.flatnonzero(source.body_weldid == body).tolist()))
                frame = Frame(self.links[-1], floats([0, 0, 0]), _UPRIGHT)
            self.frames.append(frame)
        self.masses = [self._mass(body) for body in range(source.nbody)]

        self.geoms, self._listed = [self._geom(index) for index in range(source.ngeom)], listed_pairs(source)
        self.ground_pairs = [self._pair(contact) for contact in ground_contacts(source)]
        self.limb_pairs = [self._pair(contact) for contact in limb_contacts(source)]
        self.watched_pairs = [
            (self.geoms[one], self.geoms[other], self._margin(one, other)) for one, other in watched_pairs(source)
        ]
        self.joint_friction = {  # by dof: the largest force, and how it yields
            dof: (loss, self._softness(0.0, source.dof_solref[dof], source.dof_solimp[dof], weight))
            for dof, (loss, weight) in enumerate(
                zip(parameter("dof_frictionloss", ...), parameter("dof_invweight0", ...), strict=True)
            )
            if not are_zero(loss) and not is_disabled(source, "frictionloss")
        }

    @cached_property
    def level_coordinates(self) -> dict[int, Array]:
        """The qpos indices that only carry the whole body along the ground, each with its direction."""
        if self.floats:
            return dict(enumerate(floats(np.eye(3)[:2])))
        root = self.links[0]
        slides = takewhile(lambda joint: joint.kind == SLIDE, root.joints)
        directions = {joint.qpos: root.mount.rotation @ joint.axis for joint in slides}
        return {index: direction for index, direction in directions.items() if not direction[2]}

    def site(self, index: int) -> Geom:
        source, body = self.source, int(self.source.site_bodyid[index])
        frame = self.frames[body].moved(source.site_pos[index], source.site_quat[index])
        return Geom(int(index), int(source.site_type[index]), body, frame, source.site_size[index].tolist())

    def subtree(self, root: int) -> list[int]:
        """The body and all below it."""
        bodies = [root]
        for body in range(root + 1, self.source.nbody):
            if self.source.body_parentid[body] in bodies:
                bodies.append(body)
        return bodies

    def _geom(self, index: int) -> Geom:
        source, body = self.source, int(self.source.geom_bodyid[index])
        frame = self.frames[body].moved(source.geom_pos[index], source.geom_quat[index])
        bounds = float(source.geom_rbound[index]), floats(source.geom_aabb[index].reshape(2, 3))
        return Geom(index, int(source.geom_type[index]), body, frame, source.geom_size[index].tolist(), *bounds)

    def _joint(self, index: int) -> Joint:
        source, parameter = self.source, self._parameter
        qpos, dof = int(source.jnt_qposadr[index]), int(source.jnt_dofadr[index])
        return Joint(
            kind=int(source.jnt_type[index]),
            qpos=qpos,
            dof=dof,
            axis=_tidy(source.jnt_axis[index]),
            anchor=_tidy(source.jnt_pos[index]),
            reference=parameter("qpos0", qpos),
            stiffness=parameter("jnt_stiffness", index),
            spring_rest=parameter("qpos_spring", qpos),
            limits=self._limits("jnt", index),
            softness=self._softness(
                source.jnt_margin[index],
                source.jnt_solref[index],
                source.jnt_solimp[index],
                parameter("dof_invweight0", dof),
            ),
            force_limits=source.jnt_actfrcrange[index].tolist() if source.jnt_actfrclimited[index] else None,
        )

    def _tendon(self, index: int) -> Tendon:
        source, of_qpos, jacobian = self.source, np.zeros(self.source.nq), np.zeros(self.source.nv)
        for part in range(source.tendon_adr[index], source.tendon_adr[index] + source.tendon_num[index]):
            joint = self.joints[source.wrap_objid[part]]
            of_qpos[joint.qpos] += source.wrap_prm[part]
            jacobian[joint.dof] += source.wrap_prm[part]
        return Tendon(
            of_qpos=floats(of_qpos),
            jacobian=floats(jacobian),
            stiffness=float(source.tendon_stiffness[index]),
            slack=source.tendon_lengthspring[index].tolist(),
            damping=float(source.tendon_damping[index]),
            limits=self._limits("tendon", index),
            softness=self._softness(
                source.tendon_margin[index],
                source.tendon_solref_lim[index],
                source.tendon_solimp_lim[index],
                self._parameter("tendon_invweight0", index),
            ),
        )

    def _limits(self, kind: str, index: int) -> list[float] | None:
        is_limited = getattr(self.source, f"{kind}_limited")[index] and not is_disabled(self.source, "limit")
        return getattr(self.source, f"{kind}_range")[index].tolist() if is_limited else None

    def _softness(self, margin: float, solref: np.ndarray, solimp: np.ndarray, inverse_weight: Number) -> Softness:
        time_constant = max(solref[0], 2 * self.timestep)
        impedances = solimp[[0, 1, 3]].clip(_LEAST_IMPEDANCE, _MOST_IMPEDANCE)
        return Softness._make([*floats([margin, time_constant, solref[1], *impedances, solimp[2]]), inverse_weight])

    def _actuator(self, index: int) -> Actuator:
        source, parameter = self.source, self._parameter
        gain, bias = floats(np.zeros((2, 3)))
        terms = 3 if source.actuator_gaintype[index] == mujoco.mjtGain.mjGAIN_AFFINE else 1
        gain[:terms] = parameter("actuator_gainprm", np.s_[index, :terms])
        if source.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE:
            bias = parameter("actuator_biasprm", np.s_[index, :3])
        return Actuator(
            joint=self.joints[source.actuator_trnid[index, 0]],
            gear=parameter("actuator_gear", (index, 0)),
            gain=gain,
            bias=bias,
            ctrl_limits=source.actuator_ctrlrange[index].tolist() if source.actuator_ctrllimited[index] else None,
            force_limits=parameter("actuator_forcerange", index) if source.actuator_forcelimited[index] else None,
        )

    def _mass(self, body: int) -> Mass:
        mass, position, quaternion, moments = (
            self._parameter(f"body_{name}", body) for name in ("mass", "ipos", "iquat", "inertia")
        )
        return Mass(mass, self.frames[body].moved(position, quaternion), moments)

    def _pair(self, contact: mujoco.MjContact) -> Pair:
        first, second, friction = self.geoms[contact.geom1], self.geoms[contact.geom2], floats([])
        weight = sum(self._parameter("body_invweight0", (geom.body, 0)) for geom in (first, second) if geom.frame.link)
        if contact.dim == 3:
            friction = np.array([at_least(each, mujoco.mjMINMU) for each in self._friction(*contact.geom.tolist())])
            square = friction[0] * friction[0]
            weight *= 2 * square * (1 + square) / self.source.opt.impratio  # MuJoCo's, for each edge of the pyramid
        softness = self._softness(contact.includemargin, contact.solref, contact.solimp, weight)
        return Pair(first, second, friction, softness)

    def _friction(self, *geoms: int) -> list[Number]:
        if (pair := self._listed.get((min(geoms), max(geoms)))) is not None:
            return list(self._parameter("pair_friction", np.s_[pair, :2]))
        priority = self.source.geom_priority[list(geoms)]
        leading = self._parameter("geom_friction", (np.array(geoms)[priority == priority.max()], 0))
        return [at_least(leading[0], leading[-1])] * 2

    def _margin(self, first: int, second: int) -> float:
        if (pair := self._listed.get((first, second))) is not None:
            return float(self.source.pair_margin[pair])
        return float(self.source.geom_margin[[first, second]].sum())


def _tidy(values: Array) -> Array:
    """Snap values within rounding error of a whole number, so that zeros and ones fold away at compile time."""
    if not are_constant(values):
        return values
    values = values.astype(float)
    return floats(np.where(abs(values - values.round()) < 1e-15, values.round(), values))
