"""The update as one compiled graph: loss, gradients and optimisers."""

import os
import shutil
import sysconfig
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vmpo.algorithm.interface import Target
from vmpo.errors import InputError
from vmpo.learning.batches import Batch
from vmpo.learning.update import Update

Step = Callable[[Batch, Target], dict[str, Tensor]]


def compile_for(device: torch.device, update: Update) -> Step:
    """On a GPU it is replayed as a CUDA graph, since launching its kernels takes longer than running them."""
    on_gpu = device.type == "cuda"
    if not shutil.which(compiler := os.environ.get("CC", "gcc") if on_gpu else os.environ.get("CXX", "g++")):
        raise InputError(f"learner.compile needs the compiler {compiler}. Install it, or turn the key off")
    if not (header := Path(sysconfig.get_path("include"), "Python.h")).exists():
        raise InputError(f"learner.compile needs {header}. Install Python's headers (python3-dev), or turn the key off")
    # torch advises TF32, which would round the policy more coarsely than the samplers do.
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
    return compiled(update, mode="reduce-overhead" if on_gpu else None)


def compiled(update: Update, **options: Any) -> Step:
    import torch._dynamo  # slow to import, and only this path needs it

    graph = torch.compile(update.forward, fullgraph=True, dynamic=False, **options)

    @torch._dynamo.config.patch(trace_autograd_ops=True)
    def step(batch: Batch, target: Target) -> dict[str, Tensor]:
        try:
            return graph(batch, target)
        except torch._dynamo.exc.Unsupported as error:
            raise InputError(
                f"learner.compile cannot trace the update as one graph. Change the code, or turn the key off.\n{error}"
            ) from None

    return step
