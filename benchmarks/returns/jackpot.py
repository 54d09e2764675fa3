"""Whether the defaults learn to buy a ticket that nearly always loses 1, and is worth 199."""

from pathlib import Path

from benchmarks import study

ARMS = {"defaults": {"env.id": "misleading_envs:Lottery"}}


def measure(run: Path) -> study.Figures:
    return {"chance of buying": study.chance_of_second_action(run, observation=0.0)}


if __name__ == "__main__":
    study.main(__doc__, study.Study("jackpot", ARMS, range(101, 107), study.training(measure)))
