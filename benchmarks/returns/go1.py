"""Time `vmpo train go1` from the command to its exit, and score it on MuJoCo. With --peer, do the same for PPO."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import vmpo
from benchmarks import bare, processes, results
from benchmarks.peers import venvs
from vmpo.robots.go1 import Walk

EPISODES, SEEDS = 300, (0, 1, 2)
_STRIDE, _WATCHED = 20, 32  # steps, and envs


def gait(run: Path) -> dict[str, float]:
    """Over whole episodes on MuJoCo: how high each foot gets in each stride, and for how long it is in the air."""
    policy, envs = vmpo.load_policy(run), vmpo.make_vector_env(Walk, _WATCHED)
    observations, task, sim, heights, contacts = envs.reset(seed=0)[0], envs.batch.task, envs.batch.sim, [], []
    for _ in range(task.max_episode_steps):
        observations = envs.step(policy.act(observations)[0])[0]
        heights.append(task.foot_heights(sim))
        contacts.append(task.contacts(sim))
    low, median = 100 * np.quantile(np.reshape(heights, (-1, _STRIDE, _WATCHED, 4)).max(1), [0.01, 0.5])
    return {"lift, cm": round(median, 1), "lowest 1%": round(low, 1), "in the air": round(1 - np.mean(contacts), 2)}


def train(run: Path, seed: int) -> dict[str, Any]:
    yardstick, started = bare.on_all_cores(), time.perf_counter()
    if processes.start("train", "go1", "--run.dir", run, "--run.seed", seed).wait():
        raise SystemExit(f"the run in {run} failed")
    seconds, line, score = time.perf_counter() - started, vmpo.read_metrics(run)[-1], vmpo.evaluate(run, EPISODES)
    return {
        "seed": seed,
        "seconds": round(seconds),
        "bare Ant steps in that time": int(round(seconds * yardstick, -3)),
        "env steps": line["env_steps"],
        "fallbacks": line["physics/fallbacks"],
        "return": round(score["return_mean"]),
        **{key: round(mean, 3) for key, mean in score["info"].items()},
        **gait(run),
    }


def train_peer(flags: str, seed: int) -> dict[str, Any]:
    yardstick = bare.on_all_cores()
    row = venvs.run("sb3 go1", f"{flags} --seed {seed} --episodes {EPISODES}")
    return {
        "flags": flags,
        "seed": seed,
        "bare Ant steps in that time": int(round(row["seconds"] * yardstick, -3)),
    } | row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/go1"), help="the folder for vmpo's runs")
    parser.add_argument("--peer", action="append", help="flags for peers/sb3_go1.py, once for each setting")
    options = parser.parse_args()
    if options.peer:
        results.save(
            "go1_sb3", [train_peer(flags, seed) for flags in options.peer for seed in SEEDS], peers=venvs.pins()
        )
    else:
        results.save("go1", [train(options.out / f"seed-{seed}", seed) for seed in SEEDS], episodes=EPISODES)
