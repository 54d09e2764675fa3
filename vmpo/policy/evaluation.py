"""`vmpo eval`, from a run to its result."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from vmpo.config import EnvConfig
from vmpo.config.loading import canonical, override
from vmpo.errors import InputError
from vmpo.policy import scoring
from vmpo.policy.trained import Policy
from vmpo.storage.reading import find_checkpoint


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
    """What `vmpo eval --json` prints. `overrides` may change `env.*`, `eval.max_steps` and `policy.encoder`."""
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return result_of(policy_for(run, checkpoint, overrides or {}), episodes, seed, task, stochastic)


def policy_for(run: str | Path, checkpoint: str, overrides: Mapping[str, Any]) -> Policy:
    """With the env that it is to be tried on."""
    changes = {canonical(key): value for key, value in overrides.items()}
    for key in changes:
        if not key.startswith("env.") and key not in ("eval.max_steps", "policy.encoder"):
            raise InputError(
                f"a saved policy does not take --{key}: only env's keys, eval.max_steps and policy.encoder"
            )
    saved = find_checkpoint(run, checkpoint)
    encoder = {"policy.encoder": changes.get("policy.encoder", saved.config.policy.encoder)}
    policy = Policy(replace(saved, config=override(saved.config, encoder)))
    # The run's cluster is of no concern here, and must not hold `env.num_envs` to its size.
    alone = {"cluster.samplers": 0, "cluster.min_samplers": 1}
    policy.config = override(policy.config, alone | {"env.tasks": _tasks_under(saved.config.env, changes)} | changes)
    return policy


def _tasks_under(env: EnvConfig, changes: dict[str, Any]) -> list[dict[str, Any]]:
    """A task's own id and arguments give way to those that are asked for now."""
    given = {key.split(".")[2] for key in changes if key.startswith("env.kwargs.")} | set(changes.get("env.kwargs", ()))
    return [task.model_dump(exclude={"id": "env.id" in changes, "kwargs": given}) for task in env.tasks]


def result_of(policy: Policy, episodes: int, seed: int, task: str | None, stochastic: bool) -> dict[str, Any]:
    return scoring.evaluate(policy, episodes, seed, task, stochastic).summary() | {"env_steps": policy.env_steps}
