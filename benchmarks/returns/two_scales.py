"""Is a task learnt as well beside one that pays 1,000 times as much as it is alone?"""

from itertools import cycle
from pathlib import Path

import gymnasium

import vmpo
from benchmarks import study

ENV, STEPS_A_TASK = "toy_envs:Marksman", 100_000
TASKS = [{"name": "small", "kwargs": {}}, {"name": "large", "kwargs": {"side": -1, "stake": 1000}}]
ARMS: dict[str, study.Settings] = {
    "small alone": {"env.id": ENV, "run.total_steps": STEPS_A_TASK},
    "both, as env.tasks": {"env.id": ENV, "env.tasks": TASKS, "run.total_steps": 2 * STEPS_A_TASK},
    "both, as one env": {"env.id": "benchmarks.returns.two_scales:either", "run.total_steps": 2 * STEPS_A_TASK},
}
_turns = cycle(TASKS)


def either() -> gymnasium.Env:
    """The same mixture of envs, but as one env, so that vmpo sees no tasks."""
    from toy_envs import Marksman

    return Marksman(**next(_turns)["kwargs"])


def measure(run: Path) -> study.Figures:
    tasks = vmpo.evaluate(run, 1000, overrides={"env.id": ENV, "env.tasks": TASKS})["tasks"]
    return {name: score["return_mean"] for name, score in tasks.items()}


if __name__ == "__main__":
    study.main(__doc__, study.Study("two_scales", ARMS, range(101, 104), study.training(measure)))
