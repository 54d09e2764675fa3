"""Accelerations under constraints (MuJoCo's mj_forward).

MuJoCo's problem is convex, so any exact method finds its answer. With the active rows known it is linear, and
each row only adds to the inertia of one link or one joint. So: solve with a guess at the active rows, revise the
guess, and repeat until it holds in every lane.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmpo.physics.actuation import Actuation, actuate
from vmpo.physics.collisions import POINT_COUNTS
from vmpo.physics.compiler import Program
from vmpo.physics.constraints import Contact, JointFriction, Limit
from vmpo.physics.dynamics import Accelerations, Body, applied_forces, articulated_body, passive_forces, rigid_body
from vmpo.physics.inertia import Inertia
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number, where
from vmpo.physics.model import Link, Model
from vmpo.physics.spatial import join

MOST_PASSES = 12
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
    accelerations: Accelerations
    unsettled: Number  # above 0 where the last pass still changed the guess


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
            for index in range(POINT_COUNTS[pair.geom.kind])
        }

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
            *(Limit(model, joint, qpos, qvel, active) for joint, active in self.limits.items()),
            *(JointFriction(model, dof, qvel, state) for dof, state in self.frictions.items()),
        ]
        contacts = [Contact(program, model, *point, kinematics, active) for point, active in self.contacts.items()]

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
            accelerations = articulated_body(model, kinematics, in_contact, forces, armature)

            changes = program.variable([sum(row.revise(accelerations) for row in on_joints)])
            for contact in contacts:
                with program.when(contact.near):
                    changes.add(contact.revise(accelerations))
            (unsettled,) = changes.read()
            passes.only_while = program.anywhere(unsettled > 0)
        return Solution(kinematics, actuation, bodies, contacts, accelerations, unsettled)

    def _with_contact(self, body: Body, contact: Contact) -> Body:
        both = self.program.only_if(contact.near, lambda: np.vstack(body.plus(contact.as_body())), np.vstack(body))
        return Body(both[:6], both[6])
