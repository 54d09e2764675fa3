"""One task of another suite, with the flags that docs/suites.md gives for it. The suite must be installed."""

import shlex
from pathlib import Path

import vmpo
from benchmarks import study
from vmpo.config.flags import split_flags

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


def measure(run: Path) -> study.Figures:
    score = vmpo.evaluate(run, EPISODES)
    in_training = study.late_means(run, [f"info/{key}" for key in score["info"]])
    return {"return": score["return_mean"]} | score["info"] | in_training


def study_of(suite: str) -> study.Study:
    settings, _ = split_flags(shlex.split(SUITES[suite]))
    return study.Study(f"suite_{suite}", {suite: settings}, SEEDS, study.training(measure))


if __name__ == "__main__":
    study.main(__doc__, {suite: study_of(suite) for suite in SUITES})
