"""A batch reads the private settings of gymnasium's env, so it is compared with the installed version before use."""

import gymnasium
import numpy as np

from vmpo.envs.batch import EnvBatch
from vmpo.envs.locomotion.batched import LocomotionEnvs
from vmpo.envs.locomotion.tasks import Locomotion
from vmpo.envs.vector import VectorEnvs

_STEPS, _TOLERANCE = 300, 1e-9
_FORCE = 2.0  # the actions' std, which throws even an Ant over within those steps
_PARTS = ("observations", "rewards", "terminations", "truncations")


def difference(env: gymnasium.Env, task: type[Locomotion]) -> str | None:
    """What a batch gets wrong when it replays some random steps of `env`, or None. It alters `env`."""
    shape = (_STEPS, 1, gymnasium.spaces.flatdim(env.action_space))
    actions = np.random.default_rng(0).normal(0, _FORCE, shape).astype(np.float32)
    theirs = _play(VectorEnvs(gymnasium.vector.SyncVectorEnv([lambda: env])), actions)
    try:
        ours = _play(LocomotionEnvs(env, task, 1), actions)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return f"it cannot read the env ({error})"
    for name, left, right in zip(_PARTS, ours, theirs, strict=True):
        if left.shape != right.shape or not np.allclose(left, right, rtol=0, atol=_TOLERANCE, equal_nan=True):
            return f"its {name} differ"
    return None


def _play(envs: EnvBatch, actions: np.ndarray) -> list[np.ndarray]:
    first = envs.reset([0])
    observations, *rest = zip(*(envs.step(action)[: len(_PARTS)] for action in actions), strict=True)
    return [np.array(part, float) for part in ([first, *observations], *rest)]
