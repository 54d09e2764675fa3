"""The learner: turns rounds of unrolls into new weights."""

import logging
import math
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vmpo.config import Config
from vmpo.errors import InputError, RunError
from vmpo.records import TrainReport, Unrolls, Weights
from vmpo.roles.batches import Batch, assemble
from vmpo.roles.update import Frozen, Update, compiled
from vmpo.seeds import Stream, stream
from vmpo.spaces import Spaces

_GPU_ROWS = 65_536
_MOST_THREADS = 16
log = logging.getLogger(__name__)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(f"learner.device is cuda, but torch {torch.__version__} finds no GPU")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Without the instructions torch emulates it, several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" in Path("/proc/cpuinfo").read_text()


def learner_threads(config: Config) -> int:
    """In sync the samplers wait while the learner works, so it may as well have their cores."""
    idle = min(config.cluster.samplers, os.cpu_count() or 1, _MOST_THREADS) if config.sync.mode == "sync" else 1
    return config.learner.threads or max(idle, 1)


class Learner:
    """`load` may run in another thread while `train` does, so that a round is copied while the last one trains."""

    def __init__(
        self, config: Config, spaces: Spaces, state: dict[str, Tensor] | None = None, version: int = 0
    ) -> None:
        self.config, self.version = config, version
        self.device = choose_device(config.learner.device)
        self.update = Update(spaces, config).to(self.device)
        if state is not None:
            self.update.load_state_dict(state)
        if config.learner.precision == "bfloat16":
            self._use_bfloat16()
        self.step: Callable[[Batch, Frozen], dict[str, Tensor]] = self.update
        on_gpu = self.device.type == "cuda"
        if on_gpu:  # cuDNN would round more coarsely than the samplers do, and differently from run to run
            torch.backends.cudnn.allow_tf32 = False
            torch.backends.cudnn.deterministic = config.sync.mode == "sync"
        if config.learner.compile and config.policy.core == "none":  # a core's shapes follow the resets
            if not shutil.which(compiler := os.environ.get("CC", "gcc") if on_gpu else os.environ.get("CXX", "g++")):
                raise InputError(f"learner.compile needs the compiler {compiler}. Install it, or turn the key off")
            self.step = compiled(self.update, mode="reduce-overhead" if on_gpu else None)
        self._copy_stream = torch.cuda.Stream() if on_gpu else None
        self._rounds: deque[Batch] = deque()

    def load(self, parts: Sequence[tuple[Unrolls, slice]]) -> None:
        """Put a round on the device."""
        with torch.cuda.stream(self._copy_stream) if self._copy_stream is not None else nullcontext():
            data = assemble(parts, self.device)
        if self._copy_stream is not None:
            self._copy_stream.synchronize()
        self._rounds.append(data)

    def train(self, progress: float) -> TrainReport:
        """Train on the oldest loaded round, with `progress` of the budget spent."""
        started = time.perf_counter()
        data, settings = self._rounds.popleft(), self.config.batch
        self.update.schedule(progress)
        if not self.version and self.config.popart.warm_start:
            self.update.level_values(data)
        frozen = self._freeze(data)
        if self.config.popart.warm_start:
            self.update.rest_without_signal(data, frozen)

        # Seeded by the version, so that a resumed run shuffles as the first would have.
        random = np.random.default_rng(stream(self.config.run.seed, Stream.BATCHES, self.version))
        orders = np.concatenate([random.permutation(data.valid.shape[1]) for _ in range(settings.epochs)])
        history = []
        for columns in torch.from_numpy(orders).to(self.device).split(settings.batch_size):
            metrics = self.step(data.take(columns), frozen.take(columns))
            history.append(torch.stack(list(metrics.values())))

        # After training, so that a whole round sees the scaling that sampled it.
        rows = -(-self._part_size(data) * len(data.valid) // data.valid.shape[1])
        for vector, valid in zip(data.inputs.vector[:-1].split(rows), data.valid.split(rows), strict=True):
            self.update.agent.vector.observe(vector, valid)
        self.version += 1

        metrics = dict(zip(metrics, torch.stack(history).mean(0), strict=True)) | self.update.describe(data, frozen)
        steps, *values = torch.stack([each.double() for each in (data.valid.sum(), *metrics.values())]).tolist()
        report = TrainReport(int(steps), time.perf_counter() - started, dict(zip(metrics, values, strict=True)))
        for name, value in report.metrics.items():
            if not math.isfinite(value):
                raise RunError(f"training diverged in round {self.version}: {name} is {value}. Lower learner.lr")
        return report

    def weights(self) -> Weights:
        return Weights(self.version, self.update.agent.arrays())

    def state(self) -> dict[str, Tensor]:
        """A copy on the CPU of all that a new learner needs to go on from here."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.update.state_dict().items()}

    def _use_bfloat16(self) -> None:
        """Never for the policy: bfloat16 has three digits, and the limit on the std's KL is about 1e-5."""
        if (tower := self.update.agent.value_tower) is None:
            log.warning("note: the learner stays in float32: with policy.shared there is no value network of its own")
        elif not has_bfloat16(self.device):
            log.warning("note: the learner stays in float32: this %s has no bfloat16 instructions", self.device.type)
        else:
            tower.in_bfloat16 = True

    def _part_size(self, data: Batch) -> int:
        """A pass over a whole round takes so many unrolls at a time, to stay in memory and in the cache."""
        size = self.config.batch.batch_size
        if self.device.type == "cuda" and not data.inputs.images:  # there, launching a batch costs more than its sums
            return max(size, _GPU_ROWS // len(data.valid))
        return size

    def _freeze(self, data: Batch) -> Frozen:
        columns = torch.arange(data.valid.shape[1], device=self.device).split(self._part_size(data))
        policies, *fields = zip(*(self.update.freeze(data.take(each)) for each in columns), strict=True)
        policy = type(policies[0])(*(torch.cat(field, 1) for field in zip(*policies, strict=True)))
        return Frozen(policy, *(torch.cat(field, 1) for field in fields))
