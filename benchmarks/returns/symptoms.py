"""Runs that do not learn, beside others that differ in one respect, with the metrics that tell them apart."""

from pathlib import Path

import vmpo
from benchmarks import study

FOLLOWED = (
    "episode/length",
    "policy/entropy",
    "value/explained_variance",
    "kl/categorical",
    "multiplier/alpha_categorical",
    "learner/lr",
)
POLE = {"env.id": "CartPole-v1", "run.total_steps": 50_000}
TAXI = {"env.id": "Taxi-v4", "run.total_steps": 300_000}
RECALL = {"env.id": "toy_envs:Recall", "run.total_steps": 100_000}
LANDER = {"env.id": "LunarLander-v3", "run.total_steps": 1_000_000}
SHORT_SIGHT = {"loss.gamma": 0.98, "loss.td_lambda": 0.9}
ARMS: dict[str, study.Settings] = {
    "pole, lr 1e-5": POLE | {"learner.lr": 1e-5},
    "pole": POLE,
    "taxi, eps_categorical 0.05": TAXI | {"loss.eps_categorical": 0.05},
    "taxi": TAXI,
    "recall": RECALL,
    "recall, lstm": RECALL | {"policy.core": "lstm"},
    "mountain car": {"env.id": "MountainCar-v0", "run.total_steps": 100_000},
    "lander, short sight": LANDER | SHORT_SIGHT,
    "lander": LANDER,
}


def measure(run: Path) -> study.Figures:
    return {"return": vmpo.evaluate(run, 100)["return_mean"]} | study.late_means(run, FOLLOWED)


if __name__ == "__main__":
    study.main(__doc__, study.Study("symptoms", ARMS, [104], study.training(measure)))
