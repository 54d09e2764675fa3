"""A kernel is handed out only once it has agreed with `mj_step`, on this machine and with this MuJoCo."""

import copy
from collections.abc import Callable, Mapping

import mujoco
import numpy as np

from vmpo.physics.kernel import Kernel, Uses
from vmpo.physics.on_mujoco import MujocoBatch

# Gaps are relative to a field's largest number, or to 1. A few steps may miss: MuJoCo's own solver stops short
# at times, and rounding can move the start of a contact by a whole frame.
TOLERANCES = {"float32": 1e-3, "float64": 1e-7}
SOLVER_OPTIONS = ("solver", "iterations", "ls_iterations", "tolerance", "ls_tolerance")
SIMULATIONS, _STEPS, _FRAMES, _MOST_FALLING_FRAMES = 8, 40, 4, 5000
_MOST_MISSES = 0.02
_DEFAULTS = mujoco.MjOption()


def converged(model: mujoco.MjModel) -> mujoco.MjModel:
    """The model with a solver that finds the exact answer."""
    model = copy.copy(model)
    for name in SOLVER_OPTIONS:
        setattr(model.opt, name, getattr(_DEFAULTS, name))
    model.opt.tolerance = 1e-14
    return model


def solver_objection(model: mujoco.MjModel, precision: str) -> str | None:
    """A phrase that follows "the model has", if its own solver stops so far short of the answer that steps show it."""
    changed = [name for name in SOLVER_OPTIONS if getattr(model.opt, name) != getattr(_DEFAULTS, name)]
    if not changed:
        return None
    exact = MujocoBatch(converged(model), SIMULATIONS)
    misses = _share_of_misses(MujocoBatch(model, SIMULATIONS), exact, lambda: exact.step(nstep=_FRAMES), precision)
    values = {name: getattr(model.opt, name) for name in changed}
    if "solver" in values:
        values["solver"] = mujoco.mjtSolver(values["solver"]).name.removeprefix("mjSOL_")
    written = " ".join(f'{name}="{value}"' for name, value in values.items())
    short = f"which stops MuJoCo's solver short of the answer in {misses:.0%} of test steps"
    return f'<option {written}>, {short} (physics "lanes" takes that, and solves exactly)' if misses else None


def kernel_objection(
    kernel: Kernel, model: mujoco.MjModel, uses: Uses, expanded: Mapping[str, np.ndarray], precision: str
) -> str | None:
    """How the kernel fails against MuJoCo, if it does. The test takes the first rows of the `expanded` fields."""
    exact, lanes = (MujocoBatch(converged(model), SIMULATIONS) for _ in range(2))
    for sim in (exact, lanes):
        sim.read_as(uses)
        for name, values in expanded.items():
            sim.expand(name)[:] = np.resize(values, sim.expand(name).shape)
        sim.set_const()
    fallback = np.zeros(SIMULATIONS)
    run = kernel.on(lanes.kernel_arrays(fallback), _FRAMES)

    def step() -> None:
        run(np.arange(SIMULATIONS))
        lanes.step(fallback != 0, _FRAMES)

    misses = _share_of_misses(exact, lanes, step, precision)
    return f"{misses:.0%} of the kernel's {precision} test steps differ from MuJoCo's" if misses else None


def _share_of_misses(truth: MujocoBatch, other: MujocoBatch, step_other: Callable[[], None], precision: str) -> float:
    """Under random controls, or 0 if they are few. Motion is chaotic, so every step starts from the true state."""
    random, model, gaps = np.random.default_rng(0), truth.model, np.zeros((_STEPS, SIMULATIONS))
    for sim in range(SIMULATIONS):
        truth.qpos[sim], truth.qvel[sim] = _landed(model, random)
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    for gap in gaps:
        truth.ctrl[:] = random.normal((low + high) / 2, 0.3 * (high - low), truth.ctrl.shape)
        other.state[:] = truth.state
        truth.step(nstep=_FRAMES)
        step_other()
        for true, found in zip(_results(truth), _results(other), strict=True):
            error, size = (
                abs(each).reshape(SIMULATIONS, each[0].size).max(1, initial=0) for each in (found - true, true)
            )
            gap[:] = np.maximum(gap, error / np.maximum(size, 1))
    misses = np.mean(~(gaps <= TOLERANCES[precision])).item()
    return misses if misses > _MOST_MISSES else 0.0


def _results(sim: MujocoBatch) -> list[np.ndarray]:
    fields = [sim.bind(name) for name in ("qpos", "qvel", *sorted(sim.uses.fields))]
    return fields + [sim.sensor(index).data for index in sorted(sim.uses.sensors)]


def _landed(model: mujoco.MjModel, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A state on the ground, however high the model starts: contacts are where float32 can fail."""
    data = mujoco.MjData(model)
    data.qpos += random.uniform(-0.1, 0.1, model.nq)
    data.qvel += random.normal(0, 0.5, model.nv)
    for _ in range(_MOST_FALLING_FRAMES):
        mujoco.mj_step(model, data)
        if (model.body_weldid[model.geom_bodyid[data.contact.geom]] == 0).any():
            break
    return data.qpos.copy(), data.qvel.copy()
