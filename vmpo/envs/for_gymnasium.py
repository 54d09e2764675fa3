"""vmpo's batched MuJoCo tasks as gymnasium vector envs, for other trainers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from vmpo.config import EnvConfig
from vmpo.envs.backends import LANES_IDS, choose_backend, in_lanes, on_mujoco, report_no_lanes, serial
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.locomotion.tasks import LOCOMOTION
from vmpo.envs.make import make_bare_env
from vmpo.errors import InputError
from vmpo.physics.check import TOLERANCES


def make_vector_env(env_id: str, num_envs: int = 1, **kwargs: Any) -> VectorEnv:
    """As `gymnasium.make_vec(env_id, num_envs, "sync", **kwargs)`, with the MuJoCo tasks batched.

    Args:
        env_id: Anything that `env.id` takes.
        num_envs: N, the leading axis of the observations, actions, rewards and flags.
        kwargs: The env's keyword arguments.
    """
    _require_an_env(num_envs)
    config = EnvConfig.model_construct(id=env_id, kwargs=kwargs, physics="mujoco")
    if not kwargs.get("render_mode") and choose_backend(config).make is on_mujoco:
        return AsVectorEnv(*on_mujoco(config, [num_envs], OpenEnvs()))
    return SyncVectorEnv([partial(make_bare_env, env_id, **kwargs)] * num_envs)


def make_lanes_env(env_id: str, num_envs: int = 1, precision: str = "float32", **kwargs: Any) -> VectorEnv:
    """As `make_vector_env`, with the physics compiled to vector code.

    A model that the kernel does not support runs on MuJoCo, after a warning that says why.

    Args:
        env_id: Ant-v5, HalfCheetah-v5, Hopper-v5 or Walker2d-v5.
        num_envs: N, the leading axis of the observations, actions, rewards and flags.
        precision: What the kernel computes in, "float32" or "float64".
        kwargs: The env's keyword arguments.
    """
    if env_id not in LOCOMOTION:
        raise InputError(f"lanes cover {', '.join(LANES_IDS)}, and not {env_id}. Use make_vector_env")
    if precision not in TOLERANCES:
        raise InputError(f"precision must be {' or '.join(TOLERANCES)}, not {precision!r}")
    if kwargs.get("render_mode"):
        raise InputError("envs in lanes cannot be rendered. Use make_vector_env")
    _require_an_env(num_envs)
    backend = choose_backend(config := EnvConfig.model_construct(id=env_id, kwargs=kwargs))
    if backend.make is in_lanes:
        return AsVectorEnv(*in_lanes(config, [num_envs], OpenEnvs(), precision))
    if backend.make is not serial:  # for which `choose_backend` has given the warning
        report_no_lanes(config, backend.reason)
    return make_vector_env(env_id, num_envs, **kwargs)


def _require_an_env(num_envs: int) -> None:
    if num_envs < 1:
        raise InputError(f"num_envs must be at least 1, not {num_envs}")


class AsVectorEnv(VectorEnv):
    """A `LocomotionEnvs`. Its info has `diverged`, and in lanes `fell_back`, as in `BatchStep`."""

    def __init__(self, batch: Any) -> None:
        self.batch, self.num_envs, self.spec = batch, batch.count, batch.env.spec
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = batch.env.observation_space, batch.env.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is None:
            seed = [None] * self.num_envs
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
        if len(seeds) != self.num_envs:
            raise ValueError(f"got {len(seeds)} seeds for {self.num_envs} envs")
        return self.batch.reset(seeds, (options or {}).get("reset_mask")), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if np.shape(actions) != self.action_space.shape:
            raise ValueError(f"actions have shape {np.shape(actions)}, not {self.action_space.shape}")
        step = self.batch.step(np.asarray(actions))
        info = {"diverged": step.diverged} | ({"fell_back": step.fell_back} if self.batch.in_lanes else {})
        return step.observations, step.reward, step.terminated, step.truncated, info
