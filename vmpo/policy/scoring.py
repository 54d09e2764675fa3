"""Score a policy's most likely actions, or its samples."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.records import Logged, Score
from vmpo.data.seeds import Stream, integers, stream
from vmpo.data.spaces import Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.group import make_groups
from vmpo.envs.guard import probe, users_code
from vmpo.envs.surroundings import Surroundings
from vmpo.errors import InputError
from vmpo.networks.agent import Agent
from vmpo.policy.trained import Policy, choose

_MOST_ENVS = 32
_ENDLESS_STEPS = 10_000


def step_limit(config: Config, env_limit: int | None) -> int:
    """Where an episode is cut, so that an env which never ends one cannot hang its evaluation."""
    return config.eval.max_steps or env_limit or _ENDLESS_STEPS


def evaluate(policy: Policy, episodes: int, seed: int = 0, task: str | None = None, stochastic: bool = False) -> Score:
    """Score a trained policy on its run's env: on every task, or on the one that is named."""
    config, env = policy.config, policy.config.env
    if task is not None:
        config = override(config, {"env.tasks": [env.tasks[env.task_index(task)]]})
    if probe(config.env, policy.spaces) != policy.spaces:
        raise InputError(f"{env.title} now has other spaces than the policy was trained on")
    return score(policy.agent, policy.spaces, config, episodes, stream(seed, Stream.EVALUATION), stochastic)


def score(
    agent: Agent, spaces: Spaces, config: Config, episodes: int, seed: np.random.SeedSequence, stochastic: bool = False
) -> Score:
    """Over `episodes` of each task."""
    on_mujoco = config.env.model_copy(update={"physics": "mujoco"})  # whatever the policy was trained on
    alone = [config.model_copy(update={"env": task}) for task in on_mujoco.each_task()]
    scores = [_play_task(agent, spaces, each, episodes, seed, stochastic) for each in alone]
    return replace(Score.joining(scores), tasks=dict(zip(config.env.task_names, scores, strict=False)))


def _play_task(
    agent: Agent, spaces: Spaces, config: Config, episodes: int, seed: np.random.SeedSequence, stochastic: bool
) -> Score:
    if not config.env.vector:
        return _play(agent, spaces, config, episodes, seed, stochastic)
    # Its episodes cannot be cut short, so each is the first of an env of its own.
    size = min(_MOST_ENVS, config.env.num_envs)
    sizes = [min(size, episodes - done) for done in range(0, episodes, size)]
    seeds = map(np.random.SeedSequence, integers(seed, len(sizes)))
    return Score.joining([_play(agent, spaces, config, *wave, stochastic) for wave in zip(sizes, seeds, strict=True)])


def _play(
    agent: Agent, spaces: Spaces, config: Config, episodes: int, seed: np.random.SeedSequence, stochastic: bool
) -> Score:
    """Each env owes a fixed number of episodes. Taking the first to end would favour the short ones."""
    size = min(episodes, _MOST_ENVS, config.env.num_envs)
    owed = episodes // size + (np.arange(size) < episodes % size)
    returns: list[float] = []
    lengths: list[int] = []
    info: Logged = []
    cut = faults = 0
    noise = torch.Generator().manual_seed(integers(seed, size + 1)[-1]) if stochastic else None
    with Surroundings(seed).entered(), users_code(), closing(OpenEnvs()) as opened:
        (group,) = make_groups(config.env, spaces, [size], integers(seed, size), opened)
        state, limit = agent.first_state(size), step_limit(config, group.batches[0].time_limit)
        while owed.any():
            group.cut_at[:] = limit
            policy, state = agent.see(group.observations, group.first, state)
            step = group.step(choose(policy, noise))
            counted = (step.finished | step.shortened | step.faulted) & (owed > 0)
            returns += step.returns[counted].tolist()
            lengths += step.lengths[counted].tolist()
            info += [pair for _, pairs in group.logged(counted, config.env.log) for pair in pairs]
            cut += int((step.shortened & counted).sum())
            faults += int((step.faulted & counted).sum())
            owed -= counted
    return Score(tuple(returns), tuple(lengths), cut, faults, info=info)
