"""Score a policy's most likely actions, or its samples."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from vmpo.algorithm.distributions import Distribution
from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.info import Logged, read_info
from vmpo.data.partition import divide
from vmpo.data.records import Score
from vmpo.data.seeds import Stream, integers, stream
from vmpo.data.spaces import Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.group import make_groups
from vmpo.envs.probe import probe
from vmpo.envs.process_state import ProcessState
from vmpo.envs.user_errors import users_code
from vmpo.errors import BY_A_FAULT, FaultError, InputError
from vmpo.networks.agent import Agent
from vmpo.networks.modes import own_threads
from vmpo.policy.trained import Policy

_MOST_ENVS = 32
_ENDLESS_STEPS = 10_000
_MOST_FAULTS = 10  # for each env and each whole episode


def step_limit(config: Config, env_limit: int | None) -> int:
    """Where an episode is cut, so that an env which never ends one cannot hang its evaluation."""
    return config.eval.max_steps or env_limit or _ENDLESS_STEPS


def choose(policy: Distribution, noise: torch.Generator | None) -> np.ndarray:
    """The most likely actions [B, A], or with a generator, sampled ones."""
    return (policy.most_likely() if noise is None else policy.sample(noise)).numpy()


def evaluate(policy: Policy, episodes: int, seed: int = 0, task: str | None = None, stochastic: bool = False) -> Score:
    """Score a trained policy on its run's evaluation env: on every task, or on the one that is named."""
    config, env = policy.config, policy.config.env
    if task is not None:
        config = override(config, {"env.tasks": [env.tasks[env.task_index(task)]]})
    if probe(config.eval_env, policy.spaces) != policy.spaces:
        raise InputError(f"{env.title} now has other spaces than the policy was trained on")
    with own_threads(1):  # so few envs gain nothing from more, and on a busy machine those wait for each other
        return score(policy.agent, policy.spaces, config, episodes, stream(seed, Stream.EVALUATION), stochastic)


def score(
    agent: Agent, spaces: Spaces, config: Config, episodes: int, seed: np.random.SeedSequence, stochastic: bool = False
) -> Score:
    """The score over `episodes` episodes of each task."""
    alone = [config.model_copy(update={"env": task}) for task in config.eval_env.each_task()]
    scores = [_play_task(agent, spaces, each, episodes, seed, stochastic) for each in alone]
    return replace(Score.joining(scores), tasks=dict(zip(config.env.task_names, scores, strict=False)))


def _play_task(
    agent: Agent, spaces: Spaces, config: Config, episodes: int, seed: np.random.SeedSequence, stochastic: bool
) -> Score:
    played, waves = Score((), (), 0, 0), 0
    while left := episodes - len(played.returns):
        own_seed = np.random.SeedSequence(integers(seed, waves)[-1]) if waves else seed
        played, waves = Score.joining([played, _play(agent, spaces, config, left, own_seed, stochastic)]), waves + 1
        _require_few_faults(config, played.faults, len(played.returns), min(episodes, _MOST_ENVS, config.env.num_envs))
    return played


def _play(
    agent: Agent, spaces: Spaces, config: Config, episodes: int, seed: np.random.SeedSequence, stochastic: bool
) -> Score:
    """Each env owes a fixed number of episodes, since taking the first to end would favour the short ones.

    An episode with a fault is left out and played again. Envs that cannot end an episode early play only one each,
    so the score may have fewer than `episodes`.
    """
    size = min(episodes, _MOST_ENVS, config.env.num_envs)
    returns: list[float] = []
    lengths: list[int] = []
    info: Logged = []
    cut = faults = 0
    noise = torch.Generator().manual_seed(integers(seed, size + 1)[-1]) if stochastic else None
    with ProcessState(seed).entered(), users_code(), closing(OpenEnvs()) as opened:
        (group,) = make_groups(config.env, spaces, [size], integers(seed, size), opened)
        state, limit = agent.first_state(size), step_limit(config, group.batches[0].time_limit)
        plays_once = not group.batches[0].can_end_episodes
        owed = np.array([1] * size if plays_once else divide(episodes, size))
        while owed.any():
            group.cut_at[:] = limit
            policy, state = agent.step_arrays(group.observations, group.first, state)
            step = group.step(choose(policy, noise))
            counted, faulted = (step.finished | step.shortened) & (owed > 0), step.faulted & (owed > 0)
            returns += step.returns[counted].tolist()
            lengths += step.lengths[counted].tolist()
            info += [pair for each in group.last_infos(counted).values() for pair in read_info(each, config.env.log)]
            cut += int((step.shortened & counted).sum())
            faults += int(faulted.sum())
            owed -= counted | (faulted & plays_once)
            _require_few_faults(config, faults, len(returns), size)
    return Score(tuple(returns), tuple(lengths), cut, faults, info=info)


def _require_few_faults(config: Config, faults: int, whole: int, envs: int) -> None:
    if faults > _MOST_FAULTS * (whole + envs):
        raise FaultError(f"{faults:,} of {faults + whole:,} episodes of {config.env.id} ended {BY_A_FAULT}")
