"""Where the learner computes, with how many threads, and how precisely."""

import logging
from pathlib import Path

import torch

from vmpo.config import Config
from vmpo.data.cores import usable_cores
from vmpo.errors import InputError
from vmpo.networks.agent import Agent

_MOST_THREADS = 16
log = logging.getLogger(__name__)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(f"learner.device is cuda, but torch {torch.__version__} finds no GPU")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def learner_threads(config: Config) -> int:
    """In sync the samplers wait while the learner works, so it may as well have their cores."""
    idle = min(config.cluster.samplers, usable_cores(), _MOST_THREADS) if config.sync.mode == "sync" else 1
    return config.learner.threads or max(idle, 1)


def has_bfloat16(device: torch.device) -> bool:
    """Without the instructions torch emulates it, several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" in Path("/proc/cpuinfo").read_text()


def set_precision(agent: Agent, device: torch.device, config: Config) -> None:
    """bfloat16 is never for the policy: it has three digits, and the limit on the std's KL is about 1e-5."""
    if device.type == "cuda":  # cuDNN would round more coarsely than the samplers do, and differently from run to run
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic = config.sync.mode == "sync"
    if config.learner.precision == "float32":
        return
    if agent.value_tower is None:
        log.warning("note: the learner stays in float32: with policy.shared there is no value network of its own")
    elif not has_bfloat16(device):
        log.warning("note: the learner stays in float32: this %s has no bfloat16 instructions", device.type)
    else:
        agent.value_tower.in_bfloat16 = True
