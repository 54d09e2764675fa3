"""Constraint rows that join several links: contacts between limbs, and the limits of tendons.

Such a row closes a loop, so it cannot be added to one link's inertia. Each instead corrects the articulated-body
algorithm's answer, between that algorithm's two passes, by Sherman and Morrison's formula.
"""

import numpy as np

from vmpo.physics.compiler import Program
from vmpo.physics.constraints import Revision
from vmpo.physics.dynamics import ArticulatedBody
from vmpo.physics.lanes import Array, Number
from vmpo.physics.spatial import join
from vmpo.physics.tables import Rows, Slots


class CouplingRows:
    """Each lane has its own, so the work follows the lane that has the most."""

    def __init__(self, program: Program, size: int, nv: int) -> None:
        self._program, self._slots = program, Slots(program, size, nv + 2)
        self._active, self._responses = Rows(program, size, [1.0]), Rows(program, size, width=nv + 1)

    def clear(self) -> None:
        self._slots.clear()

    def add(self, is_present: Number, jacobian: Array, aref: Number, weight: Number) -> None:
        self._slots.append(is_present, join(jacobian, [aref, weight]))

    def corrected(self, body: ArticulatedBody) -> Array:
        """[nv]: the body's `alone`, once the active rows push too."""
        program, alone = self._program, self._program.variable(body.alone)
        with self._slots.each() as index:
            jacobian, aref, weight = self._read(index)
            felt, weight = body.felt(jacobian), weight * self._active[index].read()[0]
            # What a unit of this row's force adds to `alone`, while the rows before it give way.
            response = program.variable(felt * body.mobility)
            with program.when(program.anywhere(index > 0)), program.repeat(index) as earlier:
                other, (stiffness,) = np.split(self._responses[earlier.index].read(), [-1])
                response.add(other * -(other @ felt * stiffness))
            own = response.read()
            stiffness = weight / (1 + weight * (own @ felt))
            self._responses[index].write(join(own, [stiffness]))
            alone.add(own * (stiffness * (aref - alone.read() @ felt)))
        return alone.read()

    def revise(self, revision: Revision, qacc: Array) -> None:
        with self._slots.each() as index:
            jacobian, aref, weight = self._read(index)
            revision.activate(self._active[index], [aref - jacobian @ qacc], weight)

    def force(self, index: int, qacc: Array) -> Number:
        jacobian, aref, weight = self._read(index)
        return (aref - jacobian @ qacc) * weight * self._active[index].read()[0]

    def _read(self, index: Number) -> tuple[Array, Number, Number]:
        row = self._slots.rows[index].read()
        return row[:-2], row[-2], row[-1] * self._slots.holds(index)
