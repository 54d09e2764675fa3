"""A stored config, brought up to date before it is validated."""

import math
from typing import Any

# Each key that came after the first release, with the value that keeps what a run did without it.
ADDED_KEYS: dict[str, Any] = {
    "batch.shuffle": "unrolls",
    "cluster.sampler_cores": 0,
    "env.action_mask": "",
    "env.allow_normalising": True,
    "env.log": (),
    "env.physics": "mujoco",
    "env.tasks": (),
    "env.vector": False,
    "eval.kwargs": {},
    "eval.stochastic": False,
    "eval.wrappers": "env",
    "learner.precision": "float32",
    "learner.replicas": 1,
    "learner.tame_outliers": False,
    "loss.bounds": 0.0,
    "loss.entropy": 0.0,
    "loss.lag_correction": False,
    "loss.objective": "",
    "loss.vtrace": False,
    "policy.encoder": "",
    "policy.encoder_kwargs": {},
    "policy.images": {},
    "policy.observes": (),
    "policy.scale_pixels": False,
    "policy.value_observes": (),
    "run.init_from": "",
    "run.restart_schedules": False,
    "run.snapshot_steps": 0,
    "run.target_return": math.inf,
}


def missing_keys(tables: dict[str, Any]) -> dict[str, Any]:
    """The overrides that a stored config needs, by dotted key."""
    present = {f"{section}.{name}" for section, table in tables.items() if isinstance(table, dict) for name in table}
    return {key: value for key, value in ADDED_KEYS.items() if key not in present}
