"""For gpu_check.py: train on a private Ray, with an env and a loss that note which GPUs their actors can see."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

import vmpo
from vmpo.algorithm.interface import Loss, Steps

_NOTES = "VMPO_GPU_CHECK_NOTES"
_SETTINGS = {
    "env.id": f"{__name__}:noting_env",
    "env.num_envs": 16,
    "batch.unroll_length": 8,
    "loss.objective": f"{__name__}:NotingObjective",
    "learner.device": "auto",
    "cluster.samplers": 1,
    "eval.every_steps": 0,
    "run.total_steps": 1,
}


def noting_env() -> Any:
    import gymnasium  # the checks of the learner itself run without these two
    import ray

    if ray.is_initialized() and ray.get_runtime_context().get_actor_id():  # the driver makes one too
        _note("sampler", "cuda" if torch.cuda.is_available() else "cpu")
    return gymnasium.make("Pendulum-v1")


class NotingObjective(vmpo.Objective):
    def __call__(self, steps: Steps, *others: Any) -> Loss:
        _note("learner", steps.reward.device.type)
        return super().__call__(steps, *others)


def seen_by_roles(gpus: int) -> dict[str, dict[str, Any]]:
    """Each role's device and count of visible GPUs, when Ray is started with a pretended number of GPUs."""
    with TemporaryDirectory() as folder:
        with patch.dict(os.environ, {_NOTES: folder, "RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": gpus})}):
            vmpo.train(vmpo.load_config(None, _SETTINGS | {"run.dir": f"{folder}/run"}), quiet=True)
        return {role: json.loads(Path(folder, role).read_text()) for role in ("learner", "sampler")}


def _note(role: str, device: str) -> None:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    shown = "all" if named is None else len(named.split(",")) if named else 0
    Path(os.environ[_NOTES], role).write_text(json.dumps({"device": device, "GPUs": shown}))
