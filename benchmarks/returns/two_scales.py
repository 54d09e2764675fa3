"""Is a task learnt as well beside one that pays 1,000 times as much as it is alone?"""

from itertools import cycle
from typing import Any

import gymnasium

from benchmarks.returns import study
from vmpo.config.loading import override
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

ENV, STEPS_A_TASK = "toy_envs:Marksman", 100_000
TASKS = [{"name": "small", "kwargs": {}}, {"name": "large", "kwargs": {"side": -1, "stake": 1000}}]
ARMS: dict[str, dict[str, Any]] = {
    "small alone": {"env.id": ENV, "run.total_steps": STEPS_A_TASK},
    "both, as env.tasks": {"env.id": ENV, "env.tasks": TASKS, "run.total_steps": 2 * STEPS_A_TASK},
    "both, as one env": {"env.id": "benchmarks.returns.two_scales:either", "run.total_steps": 2 * STEPS_A_TASK},
}
_turns = cycle(TASKS)


def either() -> gymnasium.Env:
    """The same mixture of envs, of which vmpo is not told."""
    from toy_envs import Marksman

    return Marksman(**next(_turns)["kwargs"])


def measure(policy: Policy, _: Lines) -> dict[str, float]:
    policy.config = override(policy.config, {"env.id": ENV, "env.tasks": TASKS})
    return {name: score.summary()["return_mean"] for name, score in evaluate(policy, 1000).tasks.items()}


if __name__ == "__main__":
    study.run("two_scales", None, ARMS, range(101, 104), measure)
