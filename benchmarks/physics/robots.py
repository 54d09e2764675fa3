"""Legged robots in `vmpo.Batch` beside `mujoco.batch`: the gap of one step, and the speeds of the Go1 and the G1.

MuJoCo Playground's models are read from its wheel, which `pip download --no-deps playground==0.2.0` fetches.
"""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import mujoco
import mujoco.batch
import numpy as np
import torch

import vmpo
from benchmarks import results
from vmpo.physics.check import converged
from vmpo.robots.go1 import ACTION_RADIANS, Walk

SIMS, STEPS, EPISODE = 100, 100, 50  # of the accuracy test. An episode lasts a second, so that robots also lie fallen
ENVS, TURNS, TURN_STEPS = 512, 25, 20
SCALED = ("body_mass", "body_inertia", "geom_friction", "pair_friction", "dof_frictionloss", "dof_damping")
SCALED += ("dof_armature", "actuator_gainprm", "actuator_biasprm")


def playground(wheel: Path, robot: str) -> mujoco.MjModel:
    """Its feet-only scene on flat ground, without the meshes, which are not in the wheel and only drawn."""
    with ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if f"/locomotion/{robot}/xmls/" in name and name.endswith(".xml")]
        files = {Path(name).name: archive.read(name).decode() for name in names}
    drawn = r'<mesh\b[^>]*/>|<geom\b[^>]*\bmesh="[^>]*/>'
    files = {name: re.sub(drawn, "", text) for name, text in files.items()}
    assets = {name: text.encode() for name, text in files.items()}
    return mujoco.MjModel.from_xml_string(files["scene_mjx_feetonly_flat_terrain.xml"], assets)


def randomise(sim: Any) -> None:
    random = np.random.default_rng(0)
    for name in SCALED:
        sim.expand(name)[:] *= random.uniform(0.8, 1.25, (*sim.expand(name).shape[:2], 1)[: sim.expand(name).ndim])
    sim.expand("body_ipos")[:, 1:] += random.uniform(-0.01, 0.01, (sim.nsim, sim.model.nbody - 1, 3))
    sim.set_const()


def gaps(name: str, model: mujoco.MjModel) -> list[dict[str, Any]]:
    """The largest difference in any position, velocity or sensor after 20 ms. Steps that fell back are left out."""
    exact, written = (mujoco.batch.Batch(each, SIMS, 1) for each in (converged(model), model))
    ours = {precision: vmpo.Batch(model, SIMS, 1, precision, "lanes") for precision in ("float64", "float32")}
    read = {}
    for sim in (exact, written, *ours.values()):
        randomise(sim)
        read[sim] = [sim.qpos, sim.qvel], [sim.sensordata]
    random, home, found = np.random.default_rng(1), model.key(0).qpos[7:], defaultdict(list)
    for step in range(STEPS):
        if step % EPISODE == 0:
            exact.reset(keyframe=0)
        exact.ctrl[:] = random.normal(home, 0.2, (SIMS, model.nu))
        exact.xfrc_applied[:, 1, :2] = random.normal(0, 20, (SIMS, 2))
        for sim in (*ours.values(), written, exact):
            sim.state[:] = exact.state
            sim.step(nstep=round(0.02 / model.opt.timestep))
        for precision, sim in ours.items():
            pairs = *zip(read[sim], read[exact], strict=True), (read[sim][0], read[written][0])
            parts = [abs(np.hstack(left) - np.hstack(right)).max(1) for left, right in pairs]
            found[precision] += np.transpose(parts)[~sim.fell_back].tolist()
    return [
        {"model": name, "precision": precision, "sensors": model.nsensor, "fallbacks": SIMS * STEPS - len(each)}
        | {
            f"{part}: {label}": float(f"{np.quantile(values, share):.1e}")
            for part, values in zip(("state", "sensors", "state as written"), np.transpose(each), strict=True)
            for label, share in {"median": 0.5, "99%": 0.99, "worst": 1}.items()
        }
        for precision, each in found.items()
    ]


def speeds(name: str, choose: Callable[[Any], np.ndarray]) -> list[dict[str, Any]]:
    """The Task plays, with its resets. Each bare batch then takes the same step, and reads and expands the same."""
    task = vmpo.make_lanes_env(Walk, ENVS, physics="lanes")
    observations, playing = task.reset(seed=0)[0], task.batch.sim
    bare = {
        f"{label}, {threads} thread{'s' * (threads > 1)}": kind(playing.model, ENVS, threads)
        for label, kind in (("mujoco.batch", mujoco.batch.Batch), ("vmpo.Batch", vmpo.Batch))
        for threads in (1, 2)
    }
    for sim in bare.values():
        for field in ("body_mass", "geom_friction"):
            sim.expand(field)[:] = playing.expand(field)
        sim.set_const()
        sim.bind("sensordata"), sim.bind("actuator_force")
    seconds, fallbacks = defaultdict[str, float](float), 0
    for turn in range(-1, TURNS):  # the first compiles, and is not counted
        steps, spent = [], defaultdict[str, float](float)
        for _ in range(TURN_STEPS):
            actions, state, started = choose(observations), playing.state.copy(), time.perf_counter()
            observations, *_, info = task.step(actions)
            spent["the whole Task in lanes"] += time.perf_counter() - started
            steps.append((state, playing.model.key(0).qpos[7:] + ACTION_RADIANS * actions))
            fallbacks += info["fell_back"].sum() * (turn >= 0)
        for label, sim in bare.items():
            for state, ctrl in steps:
                # MuJoCo gets its best: the warm start that its own last step left.
                warm = sim.qacc_warmstart.copy()
                sim.state[:] = state
                sim.ctrl[:], sim.qacc_warmstart[:], started = ctrl, warm, time.perf_counter()
                sim.step(nstep=Walk.frame_skip)
                spent[label] += time.perf_counter() - started
        for label in spent if turn >= 0 else ():
            seconds[label] += spent[label]
    count, yardstick = ENVS * TURNS * TURN_STEPS, seconds["mujoco.batch, 1 thread"]
    rows = [
        {"actions": name, "contender": label, "steps/s": round(count / took), "ratio": round(yardstick / took, 1)}
        for label, took in seconds.items()
    ]
    return [*rows[1:], rows[0] | {"fallbacks": int(fallbacks), "steps": count}]


def bare_speeds(name: str, model: mujoco.MjModel) -> dict[str, Any]:
    """As in the accuracy test, with every sensor. `mujoco.batch` has the model's own few iterations."""
    ours, theirs = vmpo.Batch(model, ENVS, physics="lanes"), mujoco.batch.Batch(model, ENVS, 1)
    random, seconds, fallbacks = np.random.default_rng(1), {ours: 0.0, theirs: 0.0}, 0
    for sim in seconds:
        sim.bind("sensordata")
    assert ours.in_lanes  # which compiles
    for step in range(STEPS):
        ctrl = random.normal(model.key(0).qpos[7:], 0.2, (ENVS, model.nu))
        for sim in seconds:
            if step % EPISODE == 0:
                sim.reset(keyframe=0)
            sim.ctrl[:], started = ctrl, time.perf_counter()
            sim.step(nstep=round(0.02 / model.opt.timestep))
            seconds[sim] += time.perf_counter() - started
        fallbacks += int(ours.fell_back.sum())
    fast, slow = (round(ENVS * STEPS / each) for each in seconds.values())
    row = {"model": name, "steps/s": fast, "mujoco.batch": slow, "ratio": round(fast / slow, 1)}
    return row | {"fallbacks": fallbacks, "steps": ENVS * STEPS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="MuJoCo Playground's")
    parser.add_argument("run", type=Path, help="a trained run of the go1 preset")
    options = parser.parse_args()
    models = {"Go1": Walk().model(), "Playground's Go1": playground(options.wheel, "go1")}
    bipeds = {
        "G1": playground(options.wheel, "g1"),
        "Berkeley Humanoid": playground(options.wheel, "berkeley_humanoid"),
    }
    models |= bipeds
    results.save("robots_accuracy", [row for each in models.items() for row in gaps(*each)], states=SIMS * STEPS)
    results.save("bipeds_speed", [bare_speeds(*each) for each in bipeds.items()], envs=ENVS)

    torch.set_num_threads(1)  # as in a sampler. Idle threads of torch would spin on the other core
    policy, random = vmpo.load_policy(options.run), np.random.default_rng(0)
    players = {"random": lambda _: random.normal(0, 0.2, (ENVS, 12)), "trained": lambda seen: policy.act(seen)[0]}
    results.save("robots_speed", [row for each in players.items() for row in speeds(*each)], envs=ENVS)


if __name__ == "__main__":
    main()
