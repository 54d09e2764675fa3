"""Train small tasks with the default settings, and score the last policy over 100 episodes."""

from pathlib import Path
from typing import Any

import vmpo
from benchmarks import study

OBSERVATIONS = ("box", "integers", "discrete", "multi_discrete", "multi_binary", "nested", "pixels", "far", "tiny")
ACTIONS = ("multi_discrete", "multi_binary", "box", "lopsided")
RECALL = {"env.id": "toy_envs:Recall", "run.total_steps": 198_000}
BLIND_POLE = {"env.id": "toy_envs:blind_cartpole", "run.total_steps": 798_000}


def quiz(**kwargs: Any) -> study.Settings:
    return {"env.id": "toy_envs:Quiz", "env.kwargs": kwargs, "run.total_steps": 60_000}


SUITES = {
    "spaces": {
        **{f"observation {kind}": quiz(sign=kind) for kind in OBSERVATIONS},
        **{f"action {kind}": quiz(reply=kind) for kind in ACTIONS},
        "rewards in the hundreds": quiz(scale=5000),
        "rewards of 500 or 501": quiz(offset=500, questions=1),
        "rewards of 1e-5": quiz(scale=1e-4),
    },
    "memory": {
        **{f"recall, {core}": RECALL | {"policy.core": core} for core in ("none", "lstm", "gru")},
        "CartPole without velocities, lstm": BLIND_POLE | {"policy.core": "lstm"},
    },
}


def measure(run: Path) -> study.Figures:
    return {"return": vmpo.evaluate(run, 100)["return_mean"]}


if __name__ == "__main__":
    trial = study.training(measure)
    study.main(__doc__, {name: study.Study(f"small_tasks_{name}", arms, [0], trial) for name, arms in SUITES.items()})
