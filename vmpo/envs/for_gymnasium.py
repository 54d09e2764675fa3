"""Tasks as gymnasium vector envs, for other trainers."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from vmpo.config import EnvConfig
from vmpo.envs.backends import choose_backend, is_task, report_no_lanes
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.make import make_bare_env, make_env
from vmpo.envs.robots.suites import IN_WORDS
from vmpo.envs.robots.task import Task
from vmpo.errors import InputError


def make_vector_env(env_id: str | type[Task], num_envs: int = 1, **kwargs: Any) -> VectorEnv:
    """As `gymnasium.make_vec(env_id, num_envs, "sync", **kwargs)`, with Tasks batched on MuJoCo itself.

    Args:
        env_id: Anything that `env.id` takes, or a subclass of `Task`.
        num_envs: N, the leading axis of the observations, actions, rewards and flags.
        kwargs: The env's keyword arguments.
    """
    return _vector_env(env_id, num_envs, "mujoco", "float64", kwargs)


def make_lanes_env(
    env_id: str | type[Task], num_envs: int = 1, precision: str = "float32", physics: str = "auto", **kwargs: Any
) -> VectorEnv:
    """As `make_vector_env`, with the physics compiled to vector code.

    Args:
        env_id: A subclass of `Task` or its import path, or the id of a suite's task that docs/physics.md lists.
        num_envs: N, the leading axis of the observations, actions, rewards and flags.
        precision: What the kernel computes in, "float32" or "float64".
        physics: As `env.physics`. With "auto", a model that lanes do not support runs on MuJoCo, after a warning.
        kwargs: The env's keyword arguments.
    """
    if not is_task(env_id):
        raise InputError(f"lanes step a vmpo.Task, {IN_WORDS}, and not {env_id}. Use make_vector_env")
    if kwargs.get("render_mode"):
        raise InputError("envs in lanes cannot be rendered. Use make_vector_env")
    return _vector_env(env_id, num_envs, physics, precision, kwargs)


def _vector_env(env_id: Any, num_envs: int, physics: Any, precision: str, kwargs: dict[str, Any]) -> VectorEnv:
    if num_envs < 1:
        raise InputError(f"num_envs must be at least 1, not {num_envs}")
    config = EnvConfig.model_construct(id=env_id, kwargs=kwargs, physics=physics)
    if kwargs.get("render_mode") or (backend := choose_backend(config, precision)).separate_envs:
        return SyncVectorEnv([partial(make_bare_env, env_id, **kwargs)] * num_envs)
    if backend.reason:
        report_no_lanes(config, backend.reason)
    with closing(make_env(config)) as single:
        return AsVectorEnv(backend.make(config, [num_envs], OpenEnvs())[0], single)


class AsVectorEnv(VectorEnv):
    """A `TaskEnvs`. Its info has `diverged`, in lanes `fell_back`, and where an episode ends the task's own keys."""

    def __init__(self, batch: Any, single: Any) -> None:
        self.batch, self.num_envs, self.spec = batch, batch.count, single.spec
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = single.observation_space, single.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = [None] * self.num_envs
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
        if len(seeds) != self.num_envs:
            raise ValueError(f"got {len(seeds)} seeds for {self.num_envs} envs")
        return _owned(self.batch.reset(seeds, (options or {}).get("reset_mask"))), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self.action_space.shape and np.shape(actions := np.asarray(actions)) != self.action_space.shape:
            raise ValueError(f"actions have shape {np.shape(actions)}, not {self.action_space.shape}")
        step = self.batch.step(actions)
        info: dict[str, Any] = {}
        for index in np.flatnonzero(step.terminated | step.truncated).tolist():
            info = self._add_info(info, self.batch.last_info(index), index)
        info |= {"diverged": step.diverged} | ({"fell_back": step.fell_back} if self.batch.in_lanes else {})
        return _owned(step.observations), step.reward, step.terminated, step.truncated, info

    def set_progress(self, progress: float) -> None:
        self.batch.set_progress(progress)


def _owned(observations: Any) -> Any:
    """A task may return a live array, which its next step would change under the caller."""
    return deepcopy(observations) if isinstance(observations, Mapping) else observations.copy()
