"""Make an env before a run starts, to read its spaces and to show any mistake at once."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from vmpo.config import EnvConfig
from vmpo.data.spaces import Spaces
from vmpo.envs.describe import describe, require_a_choice
from vmpo.envs.images import readings, require_known_parts
from vmpo.envs.random_play import sample_parts, with_origins
from vmpo.envs.user_errors import temporary_env
from vmpo.errors import EnvError, InputError

_NORMALISERS = (NormalizeObservation, NormalizeReward, vector.NormalizeObservation, vector.NormalizeReward)


def probe(config: EnvConfig, images: Mapping[str, str] | Spaces | None = None) -> Spaces:
    """The spaces, which must be the same for every task.

    `images` is `policy.images`, or the spaces of a stored run, whose parts are then read as they were.
    """
    stored = images if isinstance(images, Spaces) else None
    wanted = readings(images) if isinstance(images, Spaces) else images or {}
    found, samples = [], []
    for name, task in zip_longest(config.task_names, config.each_task()):
        try:
            with temporary_env(task) as env:
                found.append(spaces := _describe(env, task, wanted, stored))
                samples += [] if stored else sample_parts(env, spaces)
        except (InputError, EnvError) as error:
            raise type(error)(f"in the task {name!r}, {error}" if name else str(error)) from error.__cause__
        if found[-1] != found[0]:
            part = "observation" if found[-1].leaves != found[0].leaves else "action"
            raise InputError(
                f"the tasks {config.task_names[0]!r} and {name!r} have different {part} spaces. "
                "One policy needs the same for all, so match them through their kwargs or a wrapper"
            )
    return with_origins(found[0], samples)


def _describe(env: Any, config: EnvConfig, images: Mapping[str, str], stored: Spaces | None) -> Spaces:
    if not config.allow_normalising:
        _refuse_normalising(env)
    single = "single_" * config.vector
    observation, action = getattr(env, f"{single}observation_space"), getattr(env, f"{single}action_space")
    spaces = describe(observation, action, config.action_mask, images)
    if not stored:
        require_known_parts(images, spaces.leaves)
        require_a_choice(spaces.action)
    return spaces


def _refuse_normalising(env: Any) -> None:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        if isinstance(env, _NORMALISERS) and env.update_running_mean:
            raise InputError(
                f"the env is wrapped in {type(env).__name__}. vmpo scales observations and rewards itself, and cannot "
                "save the wrapper's statistics, so the policy would score badly in any other process. "
                "Take the wrapper out, or set env.allow_normalising"
            )
        env = env.env
    if isinstance(env, SyncVectorEnv):
        _refuse_normalising(env.envs[0])
