"""Steps/s of whole training on Ant-v5, of vmpo and of its peers, against bare `mj_step` on all cores."""

import argparse
from tempfile import TemporaryDirectory

import numpy as np

import vmpo
from benchmarks import bare, results
from benchmarks.peers import venvs

SECONDS = 20
OURS = {
    "ant-local": ("ant-local", {}),
    "ant-local, sync": ("ant-local", {"sync.mode": "sync"}),
    "ant-local, on MuJoCo": ("ant-local", {"env.physics": "mujoco"}),
    # A round of these takes five to ten seconds.
    "ant": ("ant", {"run.max_seconds": 35}),
    "ant, in float32": ("ant", {"run.max_seconds": 35, "learner.precision": "float32"}),
}
PEERS = [
    ["sb3 --envs 32", "sb3 --envs 16 --subprocesses", "sb3 --envs 512 --lanes"],
    ["rllib ppo --envs 32", "rllib appo --runners 1", "sb3 --envs 256 --batch --physics-threads 2"],
]


def steps_per_second(contender: str, seconds: float = SECONDS) -> float:
    if contender == bare.NAME:
        return bare.on_all_cores()
    if contender not in OURS:
        name, _, options = contender.partition(" ")
        return venvs.run(name, f"{options} --seconds {seconds}")["steps/s"]
    with TemporaryDirectory() as folder:
        preset, settings = OURS[contender]
        vmpo.train(vmpo.load_config(preset, {"run.max_seconds": seconds, "run.dir": folder} | settings), quiet=True)
        lines = vmpo.read_metrics(folder)
    if len(lines) < 3:
        raise RuntimeError(f"{contender} trained only {len(lines)} rounds, too few to time. Is the machine busy?")
    first, last = lines[1], lines[-1]  # after the pipeline has filled
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def main(with_peers: bool) -> None:
    speeds: dict[str, list[int]] = {}
    for peers in PEERS:  # vmpo and `mj_step` are timed again in each turn, since a machine's speed drifts
        for contender in [bare.NAME, *OURS, *peers * with_peers]:
            speeds.setdefault(contender, []).append(round(steps_per_second(contender)))
    rows = [
        {"contender": name, "steps/s, by turn": own, "times bare": round(np.mean(own) / np.mean(speeds[bare.NAME]), 2)}
        for name, own in speeds.items()
    ]
    results.save("speed", rows, peers=venvs.pins() * with_peers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="time the peers too, after make peers")
    main(parser.parse_args().peers)
