"""Refuse a budget that gives each env too few steps to finish an episode."""

import math

from vmpo.config import Config
from vmpo.envs.random_play import play_at_random
from vmpo.envs.serial import time_limit
from vmpo.envs.user_errors import temporary_env
from vmpo.errors import InputError

_FEWEST_EPISODES = 20  # a budget for fewer is a smoke test, which is not meant to learn
_RANDOM_EPISODES = 3


def require_whole_episodes(config: Config) -> None:
    """An episode is taken to last as long as the env's time limit, unless random actions end it sooner."""
    budget, envs = config.run.total_steps, config.env.num_envs
    rows = config.batch.round_unrolls * config.batch.unroll_length
    steps_each = math.ceil(budget / rows) * rows // envs
    if config.env.vector or config.env.action_mask or envs <= _FEWEST_EPISODES:  # a mask rules out random actions
        return
    for task in config.env.each_task():
        with temporary_env(task) as env:
            if not (limit := time_limit(env)) or not steps_each < limit <= budget / _FEWEST_EPISODES:
                continue
            ends = [[ended for _, ended in play_at_random(env, seed, limit - 1)] for seed in range(_RANDOM_EPISODES)]
        if all(episode == [False] * limit for episode in ends):
            raise InputError(
                f"run.total_steps gives each of the {envs:,} envs {steps_each:,} steps, and an episode of {task.id} "
                f"lasts {limit:,}, so training would never see the rest of one. Raise run.total_steps to at least "
                f"{limit * envs:,}, or lower env.num_envs to at most {budget // limit:,}"
            )
