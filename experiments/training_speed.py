"""Steps/s of `ant-local` in both modes and of its peers, as a share of bare `mj_step` on all cores."""

import argparse
import multiprocessing
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import mujoco
import numpy as np

import peer
import results
import vmpo
from vmpo.storage.metrics import read_lines

SECONDS = 20
BARE = "bare mj_step"
OURS = [BARE, "vmpo async", "vmpo sync"]
PEERS = [
    ["sb3 --envs 32", "sb3 --envs 16 --subprocesses", "rllib ppo --envs 32"],
    ["rllib ppo --envs 8", "rllib appo --runners 2", "rllib appo --runners 1"],
]


def bare_speed(seed: int) -> float:
    """Ant-v5 under N(0, 0.25) actions, timing `mj_step` alone."""
    env, random = gymnasium.make("Ant-v5").unwrapped, np.random.default_rng(seed)
    steps, spent = 0, 0.0
    while spent < SECONDS / 2:
        if steps % 1000 == 0 or not env.is_healthy:
            env.reset(seed=seed + steps)
        env.data.ctrl[:] = random.normal(0, 0.25, env.model.nu)
        started = time.perf_counter()
        mujoco.mj_step(env.model, env.data, env.frame_skip)
        steps, spent = steps + 1, spent + time.perf_counter() - started
    return steps / spent


def speed(contender: str) -> float:
    name, _, options = contender.partition(" ")
    if contender == BARE:
        with multiprocessing.get_context("spawn").Pool() as pool:
            return sum(pool.map(bare_speed, range(os.cpu_count() or 1)))
    if name != "vmpo":
        return peer.run(name, f"{options} --seconds {SECONDS}")["steps/s"]
    with TemporaryDirectory() as folder:
        settings = {"sync.mode": options, "run.max_seconds": SECONDS, "run.dir": folder}
        vmpo.train(vmpo.load_config("ant-local", settings), quiet=True)
        lines = read_lines(Path(folder, "metrics.jsonl"))
    first, last = lines[1], lines[-1]  # after the pipeline has filled
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def main(with_peers: bool) -> None:
    speeds: dict[str, list[int]] = {}
    for peers in PEERS:  # vmpo and the limit are timed again in each turn, since a machine's speed drifts
        for contender in OURS + peers * with_peers:
            speeds.setdefault(contender, []).append(round(speed(contender)))
    rows = [
        {"contender": name, "steps/s, by turn": own, "share": f"{np.mean(own) / np.mean(speeds[BARE]):.0%}"}
        for name, own in speeds.items()
    ]
    results.save("training_speed", rows, peers=peer.pins() * with_peers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="time the peers too, after make peers")
    main(parser.parse_args().peers)
