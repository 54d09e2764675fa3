"""Whether the defaults learn to buy a ticket that nearly always loses 1, and is worth 199."""

import torch

from benchmarks.returns import study
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

ARMS = {"defaults": {"env.id": "misleading_envs:Lottery"}}


def measure(policy: Policy, _: Lines) -> dict[str, float]:
    choices = policy.agent.step(torch.zeros(1, 1), (), torch.zeros(1, 0))[0]
    return {"chance of buying": choices.log_probs[0, 0, 1].exp().item()}


if __name__ == "__main__":
    study.run("jackpot", None, ARMS, range(101, 107), measure)
