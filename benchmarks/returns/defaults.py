"""The defaults on twelve of gymnasium's tasks, for vmpo or for Stable-Baselines3's PPO."""

from pathlib import Path

import vmpo
from benchmarks import study
from benchmarks.peers import venvs

STEPS, SEEDS, EPISODES = 1_000_000, (101, 102, 103), 100
TUNED_ON = (
    "LunarLander-v3",
    "LunarLanderContinuous-v3",
    "BipedalWalker-v3",
    "Reacher-v5",
    "Pendulum-v1",
    "Acrobot-v1",
    "Taxi-v4",
    "InvertedDoublePendulum-v5",
    "CartPole-v1",
)
HELD_OUT = ("Swimmer-v5", "Pusher-v5", "FrozenLake8x8-v1")
ARMS = {env: {"env.id": env, "run.total_steps": STEPS} for env in TUNED_ON + HELD_OUT}


def measure(run: Path) -> study.Figures:
    in_training = study.late_means(run, ["episode/return"], share=0.05)
    return {"return": vmpo.evaluate(run, EPISODES)["return_mean"]} | in_training


def train_sb3(settings: study.Settings, seed: int) -> study.Figures:
    return venvs.run("sb3 defaults", f"{settings['env.id']} --steps {settings['run.total_steps']:.0f} --seed {seed}")


if __name__ == "__main__":
    ours = study.Study("defaults", ARMS, SEEDS, study.training(measure))
    study.main(__doc__, {"vmpo": ours, "sb3": study.Study("defaults_sb3", ARMS, SEEDS, train_sb3)})
