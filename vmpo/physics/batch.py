"""`vmpo.Batch`: many simulations, stepped by a kernel where the model allows and otherwise by MuJoCo."""

import hashlib
import logging
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import mujoco
import numpy as np

from vmpo.errors import InputError
from vmpo.physics.check import TOLERANCES, converged, kernel_objection, solver_objection
from vmpo.physics.compiler import Cpu
from vmpo.physics.fields import ACC
from vmpo.physics.kernel import Kernel, Uses
from vmpo.physics.on_mujoco import MujocoBatch
from vmpo.physics.support import objections

PHYSICS = ("auto", "lanes", "mujoco")
_MOST_KEPT = 16
_FEWEST_A_THREAD = 128  # simulations. Waking a thread takes about as long as stepping these
KERNELS: dict[tuple, Kernel | str] = {}  # the last that were made, or why they could not be
log = logging.getLogger(__name__)


class Batch(MujocoBatch):
    """Many simulations of one model, with the interface of `mujoco.batch.Batch`.

    The first step compiles a kernel for the fields and sensors that have been read, and those that have been
    expanded. Asking for others later compiles another.

    Args:
        model: It is copied, so later changes to it have no effect.
        nsim: The number of simulations.
        nthread: The threads that step them. 0 takes every core.
        precision: What lanes compute in, "float32" or "float64". The arrays are float64 either way.
        physics: "auto" takes lanes if they give MuJoCo's steps, and otherwise says why not. "lanes" refuses instead,
            and solves exactly whatever the model's solver options are. "mujoco" never takes lanes.
        persistent: As in `mujoco.batch`. Lanes do not support it.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        nsim: int,
        nthread: int = 1,
        precision: str = "float32",
        physics: str = "auto",
        *,
        persistent: bool = False,
    ) -> None:
        for name, value, choices in (("precision", precision, tuple(TOLERANCES)), ("physics", physics, PHYSICS)):
            if value not in choices:
                raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}")
        if not isinstance(model, mujoco.MjModel):
            raise InputError(f"model must be a mujoco.MjModel, not {type(model).__name__}")
        # A step that lanes leave to MuJoCo must be solved as exactly as the others.
        super().__init__(converged(model) if physics == "lanes" else model, nsim, nthread, persistent)
        self.precision, self.physics = precision, physics
        self._fallback, self._forward_fallback = np.zeros((2, nsim))
        self._kernel: Kernel | None = None
        self._compiled_for: tuple[Uses, bool] | None = None
        self._runs: dict[tuple[int, int], Callable[[np.ndarray], None]] = {}  # by nstep and stage

    @property
    def fell_back(self) -> np.ndarray:
        """[nsim]: whether lanes left the simulation's last step to MuJoCo."""
        return self._fallback != 0

    @property
    def in_lanes(self) -> bool:
        """Whether lanes step it, given what has been read and expanded so far."""
        return self._current_kernel() is not None

    def why_not_lanes(self, physics: str = "auto") -> str:
        """Every reason that shows without compiling, or "" if there is none."""
        found = objections(self._frozen, self.uses)
        if self.persistent:
            found.append("an MjData for each simulation, as with persistent=True")
        if self.models is not None:
            found.append("models from set_models")
        if physics != "lanes" and (short := solver_objection(self._frozen, self.precision)):
            found.append(short)
        if not found:
            return ""
        return ("\n  " if found[1:] else " ").join(["the model has", *found])

    def _current_kernel(self) -> Kernel | None:
        """Compile one if the needs have changed. Where there can be none, "lanes" refuses."""
        if self.physics != "mujoco" and self._compiled_for != (needs := (self.uses, self.models is None)):
            found = self._find_kernel()
            if isinstance(found, str) and self.physics == "lanes":
                raise InputError(f"physics is lanes, but {found}")
            self._kernel, self._compiled_for, self._runs = None if isinstance(found, str) else found, needs, {}
            self._fallback[:] = 0
        return self._kernel

    def _find_kernel(self) -> Kernel | str:
        """A checked kernel, or why there is none. Batches that are alike share it, and "auto" says why once."""
        key = (self._digest, self.uses, self.precision, self.physics, self.persistent, self.models is None, Cpu.host())
        if key in KERNELS:
            return KERNELS[key]
        found = self.why_not_lanes(self.physics) or self._compile()
        if isinstance(found, str) and self.physics == "auto":
            log.warning("note: the simulations run on MuJoCo, not in lanes: %s", found)
        if isinstance(found, Kernel) or not self.uses.expanded:  # this batch's own values may be what failed
            KERNELS[key] = found
            if len(KERNELS) > _MOST_KEPT:
                del KERNELS[next(iter(KERNELS))]
        return found

    def _compile(self) -> Kernel | str:
        kernel = Kernel(self._frozen, self.uses, self.precision, Cpu.host())
        expanded = {name: self.expanded(name) for name in self.uses.expanded}
        return kernel_objection(kernel, self._frozen, self.uses, expanded, self.precision) or kernel

    def _call(self, ids: np.ndarray, nstep: int, stage: int) -> None:
        # Only a step compiles the first kernel, since more may be read and expanded until then.
        if not (nstep or self._kernel) or not self._current_kernel():
            super()._call(ids, nstep, stage)
            return
        self._has_run = True
        if nstep and (flagged := self._run_kernel(ids, nstep, ACC)).any():
            super()._call(ids[flagged], nstep, stage)
            ids = ids[~flagged]
        if stage and (flagged := self._run_kernel(ids, 0, stage)).any():
            super()._call(ids[flagged], 0, stage)

    def _run_kernel(self, ids: np.ndarray, nstep: int, stage: int) -> np.ndarray:
        """Run the kernel, and return for which of the ids MuJoCo must make the call instead."""
        assert self._kernel
        flags = self._fallback if nstep else self._forward_fallback
        if (nstep, stage) not in self._runs:
            self._runs[nstep, stage] = self._kernel.on(self.kernel_arrays(flags), nstep, stage)
        run, width = self._runs[nstep, stage], self._kernel.width
        share = max(-(-len(ids) // (self.nthread * width)) * width, _FEWEST_A_THREAD)
        others = [self._pool.submit(run, ids[first : first + share]) for first in range(share, len(ids), share)]
        run(ids[:share])
        for each in others:
            each.result()
        return flags[ids] != 0

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.nthread - 1)

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(pickle.dumps(self._frozen)).digest()
