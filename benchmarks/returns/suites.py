"""One task of another suite, with the flags that docs/suites.md gives for it. The suite must be installed."""

import argparse
import shlex

from benchmarks.returns import study
from vmpo.config.flags import split_flags
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

SEEDS, EPISODES = (101, 102, 103), 100
SUITES = {
    "metaworld": "--env.id metaworld:Meta-World/MT1 --env.kwargs.env_name reach-v3 --env.num_envs 16 "
    "--run.total_steps 5e5",
    "dm_control": "--env.id shimmy:dm_control/cartpole-swingup-v0 --env.num_envs 16",
    "minigrid": "--env.id minigrid:MiniGrid-DoorKey-5x5-v0 --env.wrappers minigrid.wrappers.ImgObsWrapper "
    "--run.total_steps 1e5",
    "myosuite": "--env.id myosuite:myoElbowPose1D6MRandom-v0 --env.log solved --env.num_envs 16 --run.total_steps 1e5",
    "taxi": "--env.id Taxi-v4 --env.action_mask action_mask --run.total_steps 5e5",
}


def measure(policy: Policy, lines: Lines) -> dict[str, float]:
    score = evaluate(policy, EPISODES).summary()
    in_training = study.late_means(lines, [f"info/{key}" for key in score["info"]])
    return {"return": score["return_mean"]} | score["info"] | in_training


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    suite = parser.parse_args().suite
    study.run(f"suite_{suite}", None, {suite: split_flags(shlex.split(SUITES[suite]))[0]}, SEEDS, measure)
