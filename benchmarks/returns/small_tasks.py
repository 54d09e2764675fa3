"""Train small tasks with the default settings, and score the last policy over 100 episodes."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import vmpo
from benchmarks import results
from vmpo.config.flags import split_flags
from vmpo.policy.scoring import evaluate

sys.path.append(str(Path(__file__).parents[2] / "tests" / "helpers"))  # the tiny tasks live with the tests


class Task(NamedTuple):
    env: str
    steps: int
    settings: dict[str, Any] = {}  # noqa: RUF012


def quiz(**kwargs: Any) -> Task:
    return Task("toy_envs:Quiz", 60_000, {"env.kwargs": kwargs})


SUITES = {
    "spaces": {
        **{
            f"observation {sign}": quiz(sign=sign)
            for sign in (
                "box",
                "integers",
                "discrete",
                "multi_discrete",
                "multi_binary",
                "nested",
                "pixels",
                "far",
                "tiny",
            )
        },
        **{f"action {reply}": quiz(reply=reply) for reply in ("multi_discrete", "multi_binary", "box", "lopsided")},
        "rewards in the hundreds": quiz(scale=5000),
        "rewards of 500 or 501": quiz(offset=500, questions=1),
        "rewards of 1e-5": quiz(scale=1e-4),
    },
    "memory": {
        **{
            f"recall, {core}": Task("toy_envs:Recall", 198_000, {"policy.core": core})
            for core in ("none", "lstm", "gru")
        },
        "CartPole without velocities, lstm": Task("toy_envs:blind_cartpole", 798_000, {"policy.core": "lstm"}),
    },
}


def run(task: Task, overrides: dict[str, Any]) -> tuple[int, float]:
    with TemporaryDirectory() as folder:
        settings = {"env.id": task.env, "run.total_steps": task.steps, "run.dir": folder}
        config = vmpo.load_config(None, {"cluster.backend": "inline"} | settings | task.settings | overrides)
        policy = vmpo.load_policy(vmpo.train(config, quiet=True))
    return policy.env_steps, float(f"{evaluate(policy, 100).summary()['return_mean']:.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="--section.key VALUE changes a setting.")
    parser.add_argument("suite", choices=SUITES)
    overrides, rest = split_flags(sys.argv[1:])
    suite, rows = parser.parse_args(rest).suite, []
    for name, task in SUITES[suite].items():
        steps, score = run(task, overrides)
        rows.append({"task": name, "steps": steps, "return, by seed": [score]})
        print(rows[-1], file=sys.stderr)
    results.save(f"small_tasks_{suite}", rows)


if __name__ == "__main__":
    main()
