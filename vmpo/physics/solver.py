"""Accelerations under constraints (MuJoCo's mj_forward).

MuJoCo's problem is convex, so any exact method finds its answer. With the active rows known it is linear: most
rows only add to the inertia of one link or one joint, and the few that couple links correct the result. So: solve with
a guess at the active rows, revise the guess, and repeat until it holds in every lane.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmpo.physics.actuation import Actuation, actuate
from vmpo.physics.collisions import POINT_COUNTS
from vmpo.physics.compiler import Program
from vmpo.physics.constraints import Contact, JointFriction, Limit, Revision, Touch, nearer_limit
from vmpo.physics.coupling import CouplingRows
from vmpo.physics.dynamics import Accelerations, ArticulatedBody, Body, applied_forces, passive_forces, rigid_body
from vmpo.physics.inertia import Inertia
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number, indicator, where
from vmpo.physics.limbs import LimbContacts, row_count
from vmpo.physics.model import Link, Model
from vmpo.physics.spatial import join

MOST_PASSES, _BOLD_PASSES = 20, 6
_NO_FORCE = 1e-37  # squared


class Inputs(NamedTuple):
    """What the caller applies, under MjData's names."""

    ctrl: Array  # [nu]
    qfrc_applied: Array  # [nv]
    xfrc_applied: Array  # [nbody, 6]


@dataclass(frozen=True)
class Solution:
    kinematics: Kinematics
    actuation: Actuation
    bodies: dict[Link, Body]
    contacts: list[Contact]
    limbs: LimbContacts | None
    accelerations: Accelerations
    unsettled: Number  # above 0 where the last pass still changed the guess

    def touches(self) -> list[Touch]:
        on_ground = [contact.touch(self.accelerations) for contact in self.contacts]
        return on_ground + (self.limbs.touches(self.accelerations.qacc) if self.limbs else [])


class Solver:
    """Each solve starts from the active rows that the one before it found."""

    def __init__(self, program: Program, model: Model, inputs: Inputs, qvel: Array) -> None:
        self.program, self.model, self.inputs = program, model, inputs
        applied = join(inputs.qfrc_applied, inputs.xfrc_applied.ravel())
        self._is_pushed = program.anywhere(where(applied @ applied < _NO_FORCE, 0.0, 1.0) > 0)  # a NaN counts too
        self.inertias = {link: Inertia([model.masses[body] for body in link.bodies]) for link in model.links}
        self.limits = {joint: program.variable([1.0]) for joint in model.joints if joint.limits}
        self.frictions = {dof: program.variable([0.0]) for dof in model.joint_friction}
        for dof, state in self.frictions.items():
            state.write([JointFriction(model, dof, qvel, state).guess(0.0)])
        self.contacts = {
            (pair, index): program.variable([1.0] * (2 * len(pair.friction) or 1))
            for pair in model.ground_pairs
            for index in range(POINT_COUNTS[pair.second.kind])
        }
        self.tendons = [tendon for tendon in model.tendons if tendon.limits]
        size = row_count(model) + len(self.tendons)
        self.coupling = CouplingRows(program, size, len(qvel)) if size else None
        self.limbs = LimbContacts(program, model, self.coupling) if self.coupling and model.limb_pairs else None

    def solve(self, near: Array, away: Array, qvel: Array) -> Solution:
        """qpos is `near + away`, where `away` holds whole turns and travel along the ground, which no pose needs."""
        program, model, inputs = self.program, self.model, self.inputs
        qpos = near + away
        kinematics, actuation = Kinematics(model, near, qvel), actuate(model, qpos, qvel, inputs.ctrl)
        bodies = {link: rigid_body(link, inertia, kinematics) for link, inertia in self.inertias.items()}
        smooth = actuation.qfrc + passive_forces(model, qpos, qvel)
        smooth = program.only_if(
            self._is_pushed,
            lambda: smooth + inputs.qfrc_applied + applied_forces(model, kinematics, inputs.xfrc_applied),
            smooth,
        )
        on_joints: list[Limit | JointFriction] = [
            *(Limit(joint, qpos, qvel, active) for joint, active in self.limits.items()),
            *(JointFriction(model, dof, qvel, state) for dof, state in self.frictions.items()),
        ]
        contacts = [Contact(program, *point, kinematics, active) for point, active in self.contacts.items()]
        if coupling := self.coupling:
            self._gather(coupling, kinematics, qpos, qvel)

        def in_contact(link: Link) -> Body:
            body = bodies[link]
            for contact in contacts:
                if contact.link is link:
                    body = self._with_contact(body, contact)
            return body

        with program.repeat(MOST_PASSES) as passes:
            forces, armature = smooth.copy(), model.armature.copy()
            for row in on_joints:
                force, added = row.as_force_and_armature()
                forces[row.dof] += force
                armature[row.dof] += added
            tree = ArticulatedBody(model, kinematics, in_contact, forces, armature)
            accelerations = tree.outwards(coupling.corrected(tree) if coupling else tree.alone)

            revision = Revision(program, one_at_a_time=indicator(passes.index > _BOLD_PASSES - 1))
            for row in on_joints:
                row.revise(revision, accelerations)
            if coupling:
                coupling.revise(revision, accelerations.qacc)
            for contact in contacts:
                with program.when(contact.near):
                    contact.revise(revision, accelerations)
            (unsettled,) = revision.wrong.read()
            passes.only_while = program.anywhere(unsettled > 0)
        return Solution(kinematics, actuation, bodies, contacts, self.limbs, accelerations, unsettled)

    def _gather(self, rows: CouplingRows, kinematics: Kinematics, qpos: Array, qvel: Array) -> None:
        rows.clear()
        if self.limbs:
            self.limbs.find(kinematics, qvel)
        for tendon in self.tendons:
            direction, aref, weight = nearer_limit(tendon, tendon.of_qpos @ qpos, tendon.jacobian @ qvel)
            rows.add(indicator(weight > 0), tendon.jacobian * direction, aref, weight)

    def _with_contact(self, body: Body, contact: Contact) -> Body:
        both = self.program.only_if(contact.near, lambda: np.vstack(body.plus(contact.as_body())), np.vstack(body))
        return Body(both[:6], both[6])
