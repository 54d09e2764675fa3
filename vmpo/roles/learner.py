"""The learner: turns rounds of unrolls into new weights."""

import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from vmpo.algorithm.interface import Target
from vmpo.algorithm.warm_start import WarmPopArt
from vmpo.config import Config
from vmpo.data.records import TrainReport, Unrolls, Weights
from vmpo.data.seeds import Stream, stream
from vmpo.data.spaces import Spaces
from vmpo.errors import RunError
from vmpo.learning.batches import Batch, assemble, into_steps, take
from vmpo.learning.compilation import Step, compile_for
from vmpo.learning.device import choose_device, set_precision
from vmpo.learning.diagnostics import of_round
from vmpo.learning.outliers import likeliest_cause, tame_observations, tame_rewards
from vmpo.learning.schedules import schedule
from vmpo.learning.target import freeze
from vmpo.learning.update import Update
from vmpo.networks.agent import load_state

_GPU_ROWS = 65_536


class Learner:
    """`load` may run in another thread while `train` does, so that a round is copied while the last one trains."""

    def __init__(
        self, config: Config, spaces: Spaces, state: dict[str, Tensor] | None = None, version: int = 0
    ) -> None:
        self.config, self.spaces, self.version = config, spaces, version
        self.device = choose_device(config.learner.device)
        self.update = Update(spaces, config).to(self.device)
        if state is not None:
            load_state(self.update, state)
        set_precision(self.update.agent, self.device, config)
        self.step: Step = self.update
        if config.learner.compile and config.policy.core == "none":  # a core's shapes follow the resets
            self.step = compile_for(self.device, self.update)
        needs_order = config.policy.core != "none" or config.loss.returns == "batch"
        self._shuffles_steps = config.batch.shuffle == "steps" and not needs_order

        # A pass over a whole round takes so many unrolls at a time, to stay in memory and in the cache.
        self._part_size, on_gpu = config.batch.batch_size, self.device.type == "cuda"
        if on_gpu and not spaces.image_leaves:  # there, launching a batch costs more than its sums
            self._part_size = max(self._part_size, _GPU_ROWS // config.batch.unroll_length)
        self._copy_stream = torch.cuda.Stream() if on_gpu else None
        self._wild_rounds: Counter[int] = Counter()
        self._rounds: deque[tuple[Batch, set[int]]] = deque()  # each with the versions that sampled it

    def load(self, parts: Sequence[tuple[Unrolls, slice]]) -> None:
        """Put a round on the device."""
        with torch.cuda.stream(self._copy_stream) if self._copy_stream is not None else nullcontext():
            data = assemble(parts, self.device)
        if self._copy_stream is not None:
            self._copy_stream.synchronize()
        self._rounds.append((data, {unrolls.version for unrolls, _ in parts}))

    def train(self, progress: float) -> TrainReport:
        """Train on the oldest loaded round, with `progress` of the budget spent."""
        started, (data, versions) = time.perf_counter(), self._rounds.popleft()
        self._require_lag_within_bound(versions)
        update, popart = self.update, self.update.agent.value_head
        schedule(update, self.config, progress)
        tames = self.config.learner.tame_outliers
        outliers = tame_rewards(data.steps, popart, self.config.env.task_names, self._wild_rounds) if tames else {}
        if isinstance(popart, WarmPopArt) and not self.version:
            popart.start_level(data.steps, self.config.loss.gamma)
        target = freeze(update.agent, data, self.config, self._part_size)

        pool = into_steps(data, target) if self._shuffles_steps else (data, target)
        batches = self._shuffled_batches(pool[0])
        sample = take(pool[0], batches[0]), take(pool[1], batches[0])  # a random share of the round
        if isinstance(popart, WarmPopArt) and popart.calls_for_rest(data.steps, target):
            metrics = update.rest(*sample)
            update.optimiser.rate.zero_()  # the rate that is logged
        else:
            metrics = self._train_on(batches, *pool)
        metrics |= update.distance(*sample)
        if tames:
            outliers |= tame_observations(data, update.agent.vector, self.spaces)
        self._observe(data)  # after training, so that a whole round sees the scaling that sampled it
        self.version += 1

        metrics |= of_round(target, data.steps.valid, popart, update.optimiser.rate, self.config.env.task_names)
        steps, *values = torch.stack([each.double() for each in (data.steps.valid.sum(), *metrics.values())]).tolist()
        figures = dict(zip(metrics, values, strict=True))
        for name, value in figures.items():
            if not math.isfinite(value):
                cause = likeliest_cause(data, self.config.popart.max_scale)
                raise RunError(f"training diverged in round {self.version}: {name} is {value}. {cause}")
        return TrainReport(int(steps), time.perf_counter() - started, figures, outliers)

    def weights(self) -> Weights:
        return Weights(self.version, self.update.agent.arrays())

    def state(self) -> dict[str, Tensor]:
        """A copy on the CPU of all that a new learner needs to go on from here."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.update.state_dict().items()}

    def _require_lag_within_bound(self, versions: set[int]) -> None:
        """The coordinator goes by the versions that it asked for. These are the ones that the samplers held."""
        for version in versions:
            if not 0 <= self.version - version <= self.config.sync.lag_bound:
                raise RunError(
                    f"the learner at version {self.version} was given unrolls of version {version}, but their lag "
                    f"must be from 0 to {self.config.sync.lag_bound}. This is a fault in vmpo, not in the settings"
                )

    def _shuffled_batches(self, data: Batch) -> Sequence[Tensor]:
        """Each batch's columns, for all epochs. Seeded by the version, so that a resumed run shuffles alike."""
        settings = self.config.batch
        random = np.random.default_rng(stream(self.config.run.seed, Stream.BATCHES, self.version))
        orders = np.concatenate([random.permutation(data.steps.valid.shape[1]) for _ in range(settings.epochs)])
        columns = settings.batch_size * (settings.unroll_length if self._shuffles_steps else 1)
        return torch.from_numpy(orders).to(self.device).split(columns)

    def _train_on(self, batches: Sequence[Tensor], data: Batch, target: Target) -> dict[str, Tensor]:
        """One update for each batch. Returns the means of their metrics."""
        history = []
        for columns in batches:
            metrics = self.step(take(data, columns), take(target, columns))
            history.append(torch.stack(list(metrics.values())))  # a copy: a CUDA graph's next replay overwrites them
        return dict(zip(metrics, torch.stack(history).mean(0), strict=True))

    def _observe(self, data: Batch) -> None:
        length, unrolls = data.steps.valid.shape
        rows = math.ceil(self._part_size * length / unrolls)
        for vector, valid in zip(data.inputs.vector[:-1].split(rows), data.steps.valid.split(rows), strict=True):
            self.update.agent.vector.observe(vector, valid)
        self.update.agent.observe_images(data.inputs.images, data.steps.valid)
