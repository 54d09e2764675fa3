"""How often the policy ends up taking a bet that loses on average, by `loss.eps_eta`."""

import torch

from benchmarks.returns import study
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

ARMS = {
    f"eps_eta {limit}": {"env.id": "toy_envs:Gamble", "run.total_steps": 100_000, "loss.eps_eta": limit}
    for limit in (1e-2, 1e-3, 1e-4)
}


def measure(policy: Policy, _: Lines) -> dict[str, float]:
    choices = policy.agent.step(torch.ones(1, 1), (), torch.zeros(1, 0))[0]
    return {"chance of the bet": choices.log_probs[0, 0, 1].exp().item()}


if __name__ == "__main__":
    study.run("risk", None, ARMS, range(101, 107), measure)
