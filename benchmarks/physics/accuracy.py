"""How far one step in lanes is from MuJoCo's, from 10,000 states of each task, under random actions and policies."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

import vmpo
from benchmarks import results
from vmpo.physics.check import converged

ENVS, STEPS = 40, 250
FALLING = ("Ant-v5", "Hopper-v5", "Humanoid-v5", "Walker2d-v5")  # a random policy plays on after a fall
CONTROL = ("humanoid-run", "walker-run", "cheetah-run", "hopper-hop", "cartpole-swingup")
TASKS = (*FALLING, "HalfCheetah-v5", "HumanoidStandup-v5", *(f"shimmy:dm_control/{name}-v0" for name in CONTROL))


def visit(envs: Any, choose: Callable[[Any], np.ndarray]) -> np.ndarray:
    """States on MuJoCo, each with the controls of its step."""
    sim, states, observations = envs.batch.sim, [], envs.reset(seed=0)[0]
    envs.action_space.seed(0)
    for _ in range(STEPS):
        sim.ctrl[:] = actions = choose(observations)
        states.append(sim.state.copy())
        observations = envs.step(actions)[0]
    return np.concatenate(states)


def contact_shares(model: mujoco.MjModel, qpos: np.ndarray) -> dict[str, float]:
    """In how many of the states the trunk lies on the ground, and two limbs touch."""
    data, links, found = mujoco.MjData(model), model.body_weldid[model.geom_bodyid], []
    for data.qpos in qpos:
        mujoco.mj_fwdPosition(model, data)
        pairs = np.sort(links[data.contact.geom], 1)
        found.append([(pairs == [0, model.jnt_bodyid[0]]).all(1).any(), pairs.all(1).any()])
    return dict(zip(("lying", "limbs touch"), np.mean(found, 0).round(3).tolist(), strict=True))


def compare(envs: Any, states: np.ndarray) -> list[dict[str, Any]]:
    """The gap is the largest in any position or velocity. Steps that fell back to MuJoCo are left out of it."""

    def stepped(model: mujoco.MjModel, **options: str) -> tuple[np.ndarray, np.ndarray]:
        sim = vmpo.Batch(model, len(states), **options)
        sim.state[:] = states
        sim.step(nstep=envs.batch.task.frame_skip)
        return np.hstack([sim.qpos, sim.qvel]), sim.fell_back

    model, rows = envs.batch.sim.model, []
    exact, written = (stepped(each, physics="mujoco")[0] for each in (converged(model), model))
    shares = contact_shares(model, exact[:, : model.nq])
    for precision in ("float64", "float32"):
        ours, fell_back = stepped(model, precision=precision, physics="lanes")
        rows.append({"precision": precision, **shares, "fallbacks": int(fell_back.sum())})
        for label, truth in (("", exact), ("as written: ", written)):
            gaps = abs(ours - truth).max(1)[~fell_back]
            quantiles = {"median": 0.5, "99%": 0.99, "worst": 1}
            rows[-1] |= {label + name: float(f"{np.quantile(gaps, share):.1e}") for name, share in quantiles.items()}
    return rows


def measure(task: str, policy: Any = None) -> list[dict[str, Any]]:
    plays_on = {"terminate_when_unhealthy": False} if task in FALLING and not policy else {}
    envs = vmpo.make_vector_env(task, ENVS, **plays_on)
    states = visit(envs, lambda seen: policy.act(seen)[0] if policy else envs.action_space.sample())
    return [{"env": task, "policy": "trained" if policy else "random"} | row for row in compare(envs, states)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="*", help="trained runs")
    policies = map(vmpo.load_policy, parser.parse_args().runs)
    cases = [*((task, None) for task in TASKS), *((policy.config.env.id, policy) for policy in policies)]
    results.save("accuracy", [row for case in cases for row in measure(*case)], states=ENVS * STEPS)


if __name__ == "__main__":
    main()
