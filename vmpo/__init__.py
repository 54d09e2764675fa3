"""Large-batch V-MPO, distributed with Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmpo.algorithm.objective import Objective
    from vmpo.config import Config
    from vmpo.config.loading import load_config
    from vmpo.envs.for_gymnasium import make_lanes_env, make_vector_env
    from vmpo.envs.robots.task import Task
    from vmpo.physics.batch import Batch
    from vmpo.policy.evaluation import evaluate
    from vmpo.policy.trained import load_policy
    from vmpo.storage.reading import read_metrics
    from vmpo.training.launch import resume, train

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Config",
    "Objective",
    "Task",
    "evaluate",
    "load_config",
    "load_policy",
    "make_lanes_env",
    "make_vector_env",
    "read_metrics",
    "resume",
    "train",
]

# Imported on first use, so that the learner loads on a machine with no Ray, gymnasium or MuJoCo.
_HOMES = {
    "Batch": "vmpo.physics.batch",
    "Config": "vmpo.config",
    "Objective": "vmpo.algorithm.objective",
    "Task": "vmpo.envs.robots.task",
    "evaluate": "vmpo.policy.evaluation",
    "load_config": "vmpo.config.loading",
    "load_policy": "vmpo.policy.trained",
    "make_lanes_env": "vmpo.envs.for_gymnasium",
    "make_vector_env": "vmpo.envs.for_gymnasium",
    "read_metrics": "vmpo.storage.reading",
    "resume": "vmpo.training.launch",
    "train": "vmpo.training.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vmpo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
