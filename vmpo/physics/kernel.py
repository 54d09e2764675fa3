"""Several frames of `mj_step` for one model, recorded and compiled."""

import math

import mujoco
import numpy as np

from vmpo.physics.compiler import Cpu, Program, Variable
from vmpo.physics.constraints import limbs_touch
from vmpo.physics.dynamics import motor_forces
from vmpo.physics.integrators import MOST_TURN, euler, normalised, runge_kutta
from vmpo.physics.lanes import Array, Number, where
from vmpo.physics.model import Model
from vmpo.physics.solver import Solution, Solver
from vmpo.physics.spatial import cross, join

REPORTS = ("xpos", "cfrc_ext")  # the fields of MjData that it gives, besides the state
_HUGE = 1e9  # a tenth of what MuJoCo takes for divergence


class Kernel:
    """A compiled step over MjData's fields. It sets the flag `fallback` above 0 where MuJoCo must redo the step.

    The step depends on qpos, qvel and ctrl alone. As in MuJoCo, xpos and cfrc_ext are left as the last evaluation
    of the dynamics had them, a little before the final state.
    """

    def __init__(self, source: mujoco.MjModel, frames: int, precision: str, cpu: Cpu) -> None:
        self.model, self.frames, self.dtype = Model(source), frames, np.dtype(precision)
        self.width = cpu.vector_bytes // self.dtype.itemsize
        self.shapes = {
            "qpos": (source.nq,),
            "qvel": (source.nv,),
            "ctrl": (source.nu,),
            "xpos": (source.nbody, 3),
            "cfrc_ext": (source.nbody, 6),
            "fallback": (),
        }
        program = Program(self.dtype, self.width)
        fields = {name: program.argument(math.prod(shape)) for name, shape in self.shapes.items()}
        _record_step(program, self.model, frames, fields)
        self._rows, self.run = program.rows, program.compile(cpu)

    def allocate(self, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Memory for `run` on `count` simulations, and each field as a view of it, [blocks, width, ...]."""
        shape = (-(-count // self.width), self._rows, self.width)
        spare = np.zeros(math.prod(shape) + self.width, self.dtype)
        aligned = spare[-spare.ctypes.data // self.dtype.itemsize % self.width :]
        memory = aligned[: math.prod(shape)].reshape(shape)
        rows = np.split(memory.swapaxes(1, 2), np.cumsum([math.prod(each) for each in self.shapes.values()]), 2)
        views = zip(self.shapes.items(), rows, strict=False)
        return memory, {name: view.reshape(*view.shape[:2], *each, copy=False) for (name, each), view in views}


def _record_step(program: Program, model: Model, frames: int, fields: dict[str, Variable]) -> None:
    solver, motors, fallback = Solver(program, model), motor_forces(model, fields["ctrl"].read()), fields["fallback"]
    fallback.write([0.0])
    with program.repeat(frames) as frame:

        def forward(qpos: Array, qvel: Array, last: Number) -> Solution:
            solution = solver.solve(qpos, qvel, motors)
            fallback.add(solution.unsettled + limbs_touch(model, solution.kinematics) + _unsafe(model, qvel, solution))
            with program.when(program.anywhere(frame.index + last > frames - 0.5)):
                _report(program, model, solution, fields)
            return solution

        state = fields["qpos"].read(), fields["qvel"].read()
        if model.floats:  # a task's first quaternion has noise on it
            state[0][3:7] = normalised(state[0][3:7])
        qpos, qvel = euler(model, forward, *state) if model.uses_euler else runge_kutta(program, model, forward, *state)
        fields["qpos"].write(qpos)
        fields["qvel"].write(qvel)


def _unsafe(model: Model, qvel: Array, solution: Solution) -> Number:
    """Above 0 where the simulation diverges, has a NaN, or spins faster than the integrators allow for."""
    qacc = solution.accelerations.qacc
    flag = where(qacc @ qacc + qvel @ qvel < _HUGE**2, 0.0, 1.0)
    if model.floats:
        flag += where(qvel[3:6] @ qvel[3:6] < (MOST_TURN / model.timestep) ** 2, 0.0, 1.0)
    return flag


def _report(program: Program, model: Model, solution: Solution, fields: dict[str, Variable]) -> None:
    """Each body's position, and the contact forces on it about the whole model's centre of mass."""
    origin, pose = solution.kinematics.origin, solution.kinematics.pose
    fields["xpos"].write(join(np.zeros(3), *(origin + pose[link].point(local) for link, local in model.bodies)))

    mass = sum(link.mass for link in model.links)
    centre = sum(pose[link].point(link.centre) * (link.mass / mass) for link in model.links)
    fields["cfrc_ext"].write(np.zeros(6 * (1 + len(model.bodies))))
    for contact in solution.contacts:
        with program.when(contact.near):
            force = contact.force(solution.accelerations)
            fields["cfrc_ext"][6 * contact.body : 6 * contact.body + 6].add(
                join(cross(contact.point - centre, force), force)
            )
