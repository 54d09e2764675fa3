"""The constants of a MuJoCo model, as a tree of rigid links. A link is a jointed body and all that is welded to it."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from vmpo.physics.pairs import ground_contacts, limb_pairs

FREE, SLIDE, HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "SLIDE", "HINGE"))


@dataclass(frozen=True, eq=False)
class Softness:
    """How a constraint yields, in the terms of MuJoCo's "Solver parameters"."""

    margin: float
    solref: list[float]
    solimp: list[float]
    inverse_weight: float


@dataclass(frozen=True, eq=False)
class Joint:
    kind: int
    qpos: int  # its first place in qpos
    dof: int  # and in qvel
    axis: np.ndarray
    anchor: np.ndarray
    reference: float  # the qpos at which the link lies as the model draws it
    stiffness: float
    spring_rest: float
    limits: tuple[float, float] | None
    softness: Softness

    @property
    def dofs(self) -> range:
        return range(self.dof, self.dof + (6 if self.kind == FREE else 1))


@dataclass(frozen=True, eq=False)
class Link:
    """A rigid link. `position` and `rotation` are in its parent's frame, and the other fields in its own."""

    parent: "Link | None"
    position: np.ndarray
    rotation: np.ndarray
    joints: list[Joint]
    mass: float
    centre: np.ndarray
    base_moment: float  # the inertia about the centre is this in all directions,
    inertia_axes: np.ndarray  # plus the outer product of each of these [K, 3] with itself,
    inertia_signs: np.ndarray  # with these signs [K]. A capsule needs one

    @property
    def dofs(self) -> list[int]:
        return [dof for joint in self.joints for dof in joint.dofs]


@dataclass(frozen=True, eq=False)
class Capsule:
    """A capsule geom, in its link's frame. A sphere is a capsule of zero length."""

    link: Link
    body: int
    centre: np.ndarray
    axis: np.ndarray
    half_length: float
    radius: float
    margin: float


@dataclass(frozen=True, eq=False)
class Toucher:
    """A sphere, or one end of a capsule: where one contact with the ground can form."""

    capsule: Capsule
    centre: np.ndarray
    friction: float
    softness: Softness


@dataclass(frozen=True, eq=False)
class Motor:
    dof: int
    gear: float
    limits: tuple[float, float] | None


class Model:
    """The constants that the kernel needs, read from a MuJoCo model that `support.objection` accepts."""

    def __init__(self, source: mujoco.MjModel) -> None:
        self._source, self._drawn = source, mujoco.MjData(source)
        mujoco.mj_kinematics(source, self._drawn)
        self.timestep, self.gravity = float(source.opt.timestep), source.opt.gravity.copy()
        self.uses_euler = source.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER
        self.uses_munthe_kaas = mujoco.mj_version() >= 4_000_000  # before that, RK4 sums angular velocities as they are
        self.armature, self.damping = source.dof_armature.copy(), source.dof_damping.copy()

        self._links: dict[int, Link] = {}
        for body in np.flatnonzero(source.body_jntnum).tolist():
            self._links[body] = self._link(body)
        self.links = list(self._links.values())  # parents first
        self.joints = [joint for link in self.links for joint in link.joints]
        self.floats = self.joints[0].kind == FREE
        self.bodies = [self._place(body, self._drawn.xpos[body]) for body in range(1, source.nbody)]
        self.motors = [self._motor(source.actuator(index)) for index in range(source.nu)]

        self.ground_height, self.touchers = 0.0, []
        for contact in ground_contacts(source):
            self.ground_height = float(self._drawn.geom_xpos[contact.geom1, 2])
            self.touchers += self._touchers(contact)
        self.limb_pairs = [(self._capsule(first), self._capsule(second)) for first, second in limb_pairs(source)]

    @property
    def level_coordinates(self) -> dict[int, np.ndarray]:
        """The qpos indices that only translate the whole body along the ground, each with its direction."""
        if self.floats:
            return dict(enumerate(np.eye(3)[:2]))
        root, found = self.links[0], {}
        for joint in root.joints:
            if joint.kind != SLIDE:
                break
            direction = root.rotation @ joint.axis
            if not (direction[2] or joint.stiffness or joint.limits):
                found[joint.qpos] = direction
        return found

    def _link(self, body: int) -> Link:
        source, drawn = self._source, self._drawn
        parts = np.flatnonzero(source.body_weldid == body)
        mass = source.body_mass[parts].sum()
        centre, inertia = source.body_mass[parts] @ drawn.xipos[parts] / mass, np.zeros((3, 3))
        for part in parts:  # the parallel axis theorem
            offset, axes = drawn.xipos[part] - centre, drawn.ximat[part].reshape(3, 3)
            inertia += axes @ np.diag(source.body_inertia[part]) @ axes.T
            inertia += source.body_mass[part] * (offset @ offset * np.eye(3) - np.outer(offset, offset))
        moments, axes = np.linalg.eigh(inertia)
        excess = moments - moments[1]
        differs = abs(excess) > 1e-14 * moments[2]
        axes = _tidy(self._frame(body).T @ axes[:, differs]) * np.sqrt(abs(excess[differs]))

        parent = source.body_weldid[source.body_parentid[body]]
        return Link(
            parent=self._links.get(parent),
            position=self._local(parent, drawn.xpos[body]),
            rotation=_tidy(self._frame(parent).T @ self._frame(body)),
            joints=[self._joint(source.joint(index)) for index in np.flatnonzero(source.jnt_bodyid == body)],
            mass=float(mass),
            centre=self._local(body, centre),
            base_moment=float(moments[1]),
            inertia_axes=axes.T,
            inertia_signs=np.sign(excess[differs]),
        )

    def _joint(self, joint: Any) -> Joint:
        source = self._source
        solref, solimp = source.jnt_solref[joint.id].tolist(), source.jnt_solimp[joint.id].tolist()
        return Joint(
            kind=joint.type.item(),
            qpos=joint.qposadr.item(),
            dof=joint.dofadr.item(),
            axis=_tidy(joint.axis),
            anchor=_tidy(joint.pos),
            reference=float(joint.qpos0[0]),
            stiffness=joint.stiffness.item(),
            spring_rest=float(joint.qpos_spring[0]),
            limits=tuple(joint.range.tolist()) if joint.limited else None,
            softness=Softness(joint.margin.item(), solref, solimp, float(joint.invweight0[0])),
        )

    def _motor(self, actuator: Any) -> Motor:
        limits = tuple(actuator.ctrlrange.tolist()) if actuator.ctrllimited else None
        return Motor(int(self._source.jnt_dofadr[actuator.trnid[0]]), float(actuator.gear[0]), limits)

    def _capsule(self, index: int) -> Capsule:
        geom = self._source.geom(index)
        body, is_capsule = geom.bodyid.item(), geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE
        link, centre = self._place(body, self._drawn.geom_xpos[index])
        axis = self._frame(self._source.body_weldid[body]).T @ self._drawn.geom_xmat[index].reshape(3, 3)[:, 2]
        half_length = float(geom.size[1]) if is_capsule else 0.0
        return Capsule(link, body, centre, _tidy(axis), half_length, float(geom.size[0]), geom.margin.item())

    def _touchers(self, contact: mujoco.MjContact) -> list[Toucher]:
        capsule, friction = self._capsule(contact.geom2), float(contact.friction[0])
        # MuJoCo's weight for each edge of a friction pyramid.
        weight = float(self._source.body_invweight0[capsule.body, 0]) * 2 * friction**2 * (1 + friction**2)
        softness = Softness(contact.includemargin, contact.solref.tolist(), contact.solimp.tolist(), weight)
        ends = (capsule.half_length, -capsule.half_length) if capsule.half_length else (0.0,)
        return [Toucher(capsule, _tidy(capsule.centre + end * capsule.axis), friction, softness) for end in ends]

    def _place(self, body: int, point: np.ndarray) -> tuple[Link, np.ndarray]:
        """The link that carries a body, and a point of the drawn model in that link's frame."""
        carrier = self._source.body_weldid[body]
        return self._links[carrier], self._local(carrier, point)

    def _local(self, body: int, point: np.ndarray) -> np.ndarray:
        return _tidy(self._frame(body).T @ (point - self._drawn.xpos[body]))

    def _frame(self, body: int) -> np.ndarray:
        return self._drawn.xmat[body].reshape(3, 3)


def _tidy(values: np.ndarray) -> np.ndarray:
    """Snap values within rounding error of a whole number, so that zeros and ones fold away at compile time."""
    return np.where(abs(values - values.round()) < 1e-15, values.round(), values)
