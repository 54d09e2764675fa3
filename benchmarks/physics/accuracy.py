"""How far one step in lanes is from MuJoCo's, from 10,000 states of each task under each of two policies."""

import argparse
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import vmpo
from benchmarks import results

STATES = 10_000


def visit(env: Any, policy: Any) -> dict[str, np.ndarray]:
    """Steps of gymnasium's own env. Without a policy, the actions are uniform."""
    data, steps, observation = env.unwrapped.data, [], env.reset(seed=0)[0]
    env.action_space.seed(0)
    for _ in range(STATES):
        action = policy.act(observation)[0] if policy else env.action_space.sample()
        before = data.qpos.copy(), data.qvel.copy()
        observation, _, terminated, truncated, _ = env.step(action)
        steps.append((*before, action, np.concatenate([data.qpos, data.qvel])))
        if terminated or truncated:
            observation = env.reset()[0]
    return dict(zip(("qpos", "qvel", "ctrl", "after"), map(np.array, zip(*steps, strict=True)), strict=True))


def compare(env: Any, steps: dict[str, np.ndarray], precision: str) -> dict[str, Any]:
    """The gap is the largest in any position or velocity. Steps that fell back to MuJoCo are left out of it."""
    lanes = vmpo.Batch(env.model, STATES, precision=precision, physics="lanes")
    lanes.qpos[:], lanes.qvel[:], lanes.ctrl[:] = steps["qpos"], steps["qvel"], steps["ctrl"]
    lanes.step(nstep=env.frame_skip)
    gaps = abs(np.hstack([lanes.qpos, lanes.qvel]) - steps["after"]).max(1)[~lanes.fell_back]
    shares = {"median": 0.5, "99%": 0.99, "99.9%": 0.999, "worst": 1}
    row = {name: float(f"{np.quantile(gaps, share):.1e}") for name, share in shares.items()}
    return {"precision": precision, **row, "fallbacks": int(lanes.fell_back.sum())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="a trained run of each task")
    rows = []
    for run in parser.parse_args().runs:
        trained = vmpo.load_policy(run)
        env = gymnasium.make(task := trained.config.env.id)
        for name, policy in {"random": None, "trained": trained}.items():
            steps = visit(env, policy)
            rows += [{"env": task, "policy": name} | compare(env.unwrapped, steps, p) for p in ("float64", "float32")]
    results.save("accuracy", rows, states=STATES)


if __name__ == "__main__":
    main()
