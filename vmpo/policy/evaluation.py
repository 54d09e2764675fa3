"""`vmpo eval`, from a run to its result."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from vmpo.config import Config, EnvConfig
from vmpo.config.loading import canonical, override
from vmpo.config.secrets import require_secrets
from vmpo.errors import FaultError, InputError
from vmpo.policy import scoring
from vmpo.policy.trained import Policy
from vmpo.policy.trust import ENV_KEYS, require_trust
from vmpo.storage.reading import find_checkpoint

_FAR = 3  # standard errors


def evaluate(
    run: str | Path,
    episodes: int = 10,
    seed: int = 0,
    *,
    checkpoint: str = "newest",
    stochastic: bool = False,
    task: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Score a trained policy, and return what `vmpo eval --json` prints.

    Args:
        run: A run folder, or its mirror's URL.
        episodes: How many to play, of each task.
        seed: For the envs and for sampled actions.
        checkpoint: "newest", "best", or a file's name or path.
        stochastic: Whether to play sampled actions, and not the most likely ones.
        task: The name of one of `env.tasks`, or None for all.
        overrides: Changes to `env.*`, `eval.*` and `policy.encoder`, by dotted key.
        trust: Whether a run that was trained elsewhere may call the code that it names.
    """
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return result_of(policy_for(run, checkpoint, overrides or {}, trust), episodes, seed, task, stochastic)


def policy_for(
    run: str | Path, checkpoint: str, overrides: Mapping[str, Any], trust: bool = False, makes_env: bool = True
) -> Policy:
    """A saved policy, whose `config.env` is the env to evaluate it on, with the overrides."""
    changes = {canonical(key): value for key, value in overrides.items()}
    for key in changes:
        if not key.startswith(("env.", "eval.", "policy.encoder")):
            raise InputError(f"a saved policy does not take --{key}: only the keys of env and eval, and policy.encoder")
    saved = find_checkpoint(run, checkpoint)
    config = _on_eval_env(saved.config, changes)
    if not (trust or saved.is_own):
        typed = {key.replace("eval.", "env.") for key, value in changes.items() if value != "env"}
        require_trust(run, config, [key for key in (*ENV_KEYS * makes_env, "policy.encoder") if key not in typed])
    require_secrets(config, ("env", "policy") if makes_env else ("policy",))
    policy = Policy(replace(saved, config=saved.config.model_copy(update={"policy": config.policy})))
    policy.config = config
    return policy


def _on_eval_env(stored: Config, changes: dict[str, Any]) -> Config:
    """The config with the evaluation's env as `env`. Changes to `env` come last, so that `eval` cannot undo them."""
    # The run's cluster is of no concern here, and must not hold `env.num_envs` to its size.
    alone = {
        "cluster.samplers": 0,
        "cluster.sampler_cores": 0,
        "cluster.min_samplers": 1,
        "run.target_return": math.inf,
    }
    to_env = {key: value for key, value in changes.items() if key.startswith("env.")}
    config = override(stored, alone | {key: value for key, value in changes.items() if key not in to_env})
    neutral = config.eval.model_copy(update={"kwargs": {}, "wrappers": "env"})
    config = config.model_copy(update={"env": config.eval_env, "eval": neutral})
    return override(config, {"env.tasks": _tasks_under(config.env, to_env)} | to_env)


def _tasks_under(env: EnvConfig, changes: dict[str, Any]) -> list[dict[str, Any]]:
    """A task's own id and arguments give way to those that are asked for now."""
    given = {key.split(".")[2] for key in changes if key.startswith("env.kwargs.")} | set(changes.get("env.kwargs", ()))
    return [task.model_dump(exclude={"id": "env.id" in changes, "kwargs": given}) for task in env.tasks]


def result_of(policy: Policy, episodes: int, seed: int, task: str | None, stochastic: bool) -> dict[str, Any]:
    """Under "stochastic" it has the score of sampled actions too, if that is far above the most likely ones'."""
    main, sampled = scores_of(policy, episodes, seed, task, stochastic)
    both = {"stochastic": sampled} if sampled and is_far_above([sampled], [main]) else {}
    return main | both | {"env_steps": policy.env_steps}


def scores_of(
    policy: Policy, episodes: int, seed: int, task: str | None = None, stochastic: bool = False
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Two summaries. The second is of sampled actions, or None if the first already is."""
    stochastic |= policy.config.eval.stochastic
    main = scoring.evaluate(policy, episodes, seed, task, stochastic).summary(policy.success_keys)
    if not stochastic:
        with suppress(FaultError):  # these were not asked for
            return main, scoring.evaluate(policy, episodes, seed, task, True).summary(policy.success_keys)
    return main, None


def is_far_above(summaries: Sequence[dict[str, Any]], others: Sequence[dict[str, Any]]) -> bool:
    """Whether `summaries` have a higher total return than `others`, by more than chance would give."""
    gap = sum(each["return_mean"] for each in summaries) - sum(each["return_mean"] for each in others)
    has_a_spread = all(each["episodes"] > max(len(each.get("tasks", ())), 1) for each in summaries)
    return has_a_spread and gap > _FAR * math.sqrt(sum(map(variance_of_mean, [*summaries, *others])))


def variance_of_mean(summary: dict[str, Any]) -> float:
    """The variance of `return_mean`. Tasks have fixed numbers of episodes, so only the spread within tasks counts."""
    tasks = list(summary.get("tasks", {}).values()) or [summary]
    return sum(each["return_std"] ** 2 / max(each["episodes"] - 1, 1) for each in tasks) / len(tasks) ** 2
