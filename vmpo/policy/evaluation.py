"""`vmpo eval`, from a run to its result."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from vmpo.config.loading import canonical, override
from vmpo.errors import InputError
from vmpo.policy import scoring
from vmpo.policy.trained import Policy, load_policy


def evaluate(
    run: str | Path,
    episodes: int = 10,
    seed: int = 0,
    *,
    checkpoint: str = "newest",
    stochastic: bool = False,
    task: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What `vmpo eval --json` prints. `overrides` may change the keys of `env`, and `eval.max_steps`."""
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return result_of(policy_for(run, checkpoint, overrides or {}), episodes, seed, task, stochastic)


def policy_for(run: str | Path, checkpoint: str, overrides: Mapping[str, Any]) -> Policy:
    """With the env that it is to be tried on."""
    for key in map(canonical, overrides):
        if not key.startswith("env.") and key != "eval.max_steps":
            raise InputError(f"eval does not take --{key}. It can change the keys of env, and eval.max_steps")
    policy = load_policy(run, checkpoint)
    # The run's cluster is of no concern here, and must not hold `env.num_envs` to its size.
    policy.config = override(policy.config, {"cluster.samplers": 0, "cluster.min_samplers": 1, **overrides})
    return policy


def result_of(policy: Policy, episodes: int, seed: int, task: str | None, stochastic: bool) -> dict[str, Any]:
    return scoring.evaluate(policy, episodes, seed, task, stochastic).summary() | {"env_steps": policy.env_steps}
