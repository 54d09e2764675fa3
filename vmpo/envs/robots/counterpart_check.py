"""A counterpart reads the private settings of a suite's env, so it is compared with the installed one before use."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from vmpo.data.info import read_info
from vmpo.envs.batch import EnvBatch
from vmpo.envs.robots.batched import TaskEnvs
from vmpo.envs.robots.counterpart import Counterpart
from vmpo.envs.vector import VectorEnvs
from vmpo.errors import EnvError

_STEPS, _TOLERANCE = 300, 1e-9
_FORCE = 2.0  # the actions' std, which throws even an Ant over within those steps
_PARTS = ("observations", "rewards", "terminations", "truncations", "infos")


def difference(env: gymnasium.Env, task: type[Counterpart], info_keys: Sequence[str]) -> str | None:
    """What the task gets wrong when it replays some random steps of `env`, or None. It alters `env`."""
    shape = (_STEPS, 1, gymnasium.spaces.flatdim(env.action_space))
    actions = np.random.default_rng(0).normal(0, _FORCE, shape).astype(np.float32)
    theirs = _play(suite := VectorEnvs(gymnasium.vector.SyncVectorEnv([lambda: env])), actions, info_keys)
    try:
        ours = _play(batch := TaskEnvs(task(env, info_keys), 1), actions, info_keys)
    except (AttributeError, EnvError, LookupError, TypeError, ValueError) as error:
        return f"it cannot read the env ({error})"
    if _shapes(batch.reset([0])) != _shapes(suite.reset([0])):
        return "its observations have other parts"
    for name, left, right in zip(_PARTS, ours, theirs, strict=True):
        if left.shape != right.shape or not np.allclose(left, right, rtol=0, atol=_TOLERANCE, equal_nan=True):
            return f"its {name} differ"
    return None


def _play(envs: EnvBatch, actions: np.ndarray, info_keys: Sequence[str]) -> list[np.ndarray]:
    first, steps, infos = _flat(envs.reset([0])), [], []
    for action in actions:
        step = envs.step(action)
        steps.append((_flat(step.observations), *step[1:4]))
        infos += [] if step.restarted.any() else [value for _, value in read_info(envs.last_info(0), info_keys)]
    observations, *rest = zip(*steps, strict=True)
    return [np.array(part, float) for part in ([first, *observations], *rest, infos)]


def _shapes(observations: Any) -> Any:
    if isinstance(observations, Mapping):
        return {key: np.shape(part) for key, part in observations.items()}
    return np.shape(observations)


def _flat(observations: Any) -> np.ndarray:
    """A copy of one env's."""
    parts = [observations[key] for key in sorted(observations)] if isinstance(observations, Mapping) else [observations]
    return np.concatenate([np.ravel(part) for part in parts])
