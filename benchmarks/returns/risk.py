"""How often the policy ends up taking a bet that loses on average, by `loss.eps_eta`."""

from pathlib import Path

from benchmarks import study

ARMS = {
    f"eps_eta {limit}": {"env.id": "toy_envs:Gamble", "run.total_steps": 100_000, "loss.eps_eta": limit}
    for limit in (1e-2, 1e-3, 1e-4)
}


def measure(run: Path) -> study.Figures:
    return {"chance of the bet": study.chance_of_second_action(run, observation=1.0)}


if __name__ == "__main__":
    study.main(__doc__, study.Study("risk", ARMS, range(101, 107), study.training(measure)))
