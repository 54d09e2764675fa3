"""Where the learner computes, with how many threads, and how precisely."""

import os
import re
from pathlib import Path

import torch

from vmpo.config import Config
from vmpo.errors import InputError
from vmpo.networks.agent import Agent
from vmpo.system.cpus import usable_cores
from vmpo.system.hardware import cpu_info

_DEVICES = Path("/dev")


def expects_gpu(wanted: str) -> bool:
    """For the driver, which must not open the GPU: that would take its memory, or all of one in exclusive mode."""
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(f"learner.device is cuda, but {_gpu_fault()}")
    return wanted != "cpu" and torch.cuda.is_available()


def choose_device(wanted: str) -> tuple[torch.device, str]:
    """The device, and its name for the user. If the node has a GPU that is not used, the name says why."""
    fault = "learner.device is cpu" if wanted == "cpu" else _gpu_fault()
    if not fault:
        return torch.device("cuda"), f"cuda ({torch.cuda.get_device_name()})"
    if wanted == "cuda":
        raise InputError(f"learner.device is cuda, but {fault}")
    has_gpu = any(_DEVICES.glob("nvidia[0-9]*")) or (wanted != "cpu" and torch.cuda.is_available())
    return torch.device("cpu"), f"cpu (not this node's GPU: {fault})" if has_gpu else "cpu"


def _gpu_fault() -> str:
    """Why no GPU can be used, or nothing. torch counts one as available even if it has no kernels for it."""
    finds_none = f"torch {torch.__version__} finds no GPU"
    if not torch.backends.cuda.is_built():
        return f"{finds_none}, since it is built without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return f"{finds_none}, since CUDA_VISIBLE_DEVICES is empty, as when Ray or a batch job gives it none"
    try:
        square = torch.ones(2, 2, device="cuda")
        (square @ square).sum().item()
    except RuntimeError as error:
        if found := re.search(r"driver on your system is too old \(found version (\d+)\)", str(error)):
            return f"{finds_none}, since {_old_driver(int(found[1]))}"
        return f"{finds_none} that works: {str(error).strip().partition(chr(10))[0]}"
    return ""


def _old_driver(supported: int) -> str:
    """CUDA writes its version 12.4 as 12040."""
    major, minor = supported // 1000, supported % 1000 // 10
    return (
        f"the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and this torch is built for CUDA "
        f"{torch.version.cuda}. Update the driver, or install a torch that is built for CUDA {major}"
    )


def learner_threads(config: Config) -> int:
    """The threads of each replica. More than there are cores, as after a move to a smaller machine, only get slower."""
    return min(config.learner.threads or 1, usable_cores())


def has_bfloat16(device: torch.device) -> bool:
    """Without the instructions torch emulates it, several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any("bf16" in value for value in cpu_info().values())


def set_precision(agent: Agent, device: torch.device, config: Config) -> str:
    """Returns what to add to the device's name.

    bfloat16 is never for the policy: it has three digits, and the limit on the std's KL is about 1e-5.
    """
    if device.type == "cuda":  # cuDNN would round more coarsely than the samplers do, and differently from run to run
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic = config.sync.mode == "sync"
    if config.learner.precision == "float32":
        return ""
    if agent.value_tower is None:
        return " in float32, as with policy.shared there is no value network of its own"
    if not has_bfloat16(device):
        return " in float32, as it has no bfloat16 instructions"
    agent.value_tower.in_bfloat16 = True
    return " with the value network in bfloat16"
