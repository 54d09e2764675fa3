"""Accelerations under constraints (MuJoCo's mj_forward).

MuJoCo's problem is convex, so any exact method finds its answer. With the active rows known it is linear, and
each row only adds to the inertia of one link or one joint. So: solve with a guess at the active rows, revise the
guess, and repeat until it holds in every lane.
"""

from dataclasses import dataclass

import numpy as np

from vmpo.physics.compiler import Program
from vmpo.physics.constraints import Contact, Limit
from vmpo.physics.dynamics import Accelerations, Body, articulated_body, passive_forces, rigid_body
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number
from vmpo.physics.model import Link, Model

MOST_PASSES = 12


@dataclass(frozen=True)
class Solution:
    kinematics: Kinematics
    bodies: dict[Link, Body]
    contacts: list[Contact]
    accelerations: Accelerations
    unsettled: Number  # above 0 where the last pass still changed the guess


class Solver:
    """Each solve starts from the active rows that the one before it found."""

    def __init__(self, program: Program, model: Model) -> None:
        self.program, self.model = program, model
        self.limits = {joint: program.variable([1.0]) for joint in model.joints if joint.limits}
        self.touchers = {toucher: program.variable([1.0] * 4) for toucher in model.touchers}

    def solve(self, qpos: Array, qvel: Array, motors: Array) -> Solution:
        program, model = self.program, self.model
        kinematics = Kinematics(model, qpos, qvel)
        bodies = {link: rigid_body(link, kinematics) for link in model.links}
        smooth = motors + passive_forces(model, qpos, qvel)
        limits = [Limit(model, joint, qpos, qvel, active) for joint, active in self.limits.items()]
        contacts = [Contact(program, model, each, kinematics, active) for each, active in self.touchers.items()]

        def in_contact(link: Link) -> Body:
            body = bodies[link]
            for contact in contacts:
                if contact.link is link:
                    body = self._with_contact(body, contact)
            return body

        with program.repeat(MOST_PASSES) as passes:
            forces, armature = smooth.copy(), model.armature.astype(object)
            for limit in limits:
                force, added = limit.as_force_and_armature()
                forces[limit.dof] += force
                armature[limit.dof] += added
            accelerations = articulated_body(model, kinematics, in_contact, forces, armature)

            changes = program.variable([sum(limit.revise(accelerations) for limit in limits)])
            for contact in contacts:
                with program.when(contact.near):
                    changes.add(contact.revise(accelerations))
            (unsettled,) = changes.read()
            passes.only_while = program.anywhere(unsettled > 0)
        return Solution(kinematics, bodies, contacts, accelerations, unsettled)

    def _with_contact(self, body: Body, contact: Contact) -> Body:
        both = self.program.only_if(contact.near, lambda: np.vstack(body.plus(contact.as_body())), np.vstack(body))
        return Body(both[:6], both[6])
