"""The learner: turns rounds of unrolls into new weights."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from vmpo.algorithm.interface import Target
from vmpo.algorithm.warm_start import returns_were_foreseen, start_level
from vmpo.config import Config
from vmpo.data.records import TrainReport, Unrolls, Weights
from vmpo.data.spaces import Spaces
from vmpo.errors import RunError
from vmpo.learning.batches import Batch, assemble, into_steps
from vmpo.learning.compilation import Step, compile_for
from vmpo.learning.device import choose_device, set_precision
from vmpo.learning.diagnostics import of_round
from vmpo.learning.outliers import clip_observations, likeliest_cause
from vmpo.learning.recovery import PREFIX, Recovery
from vmpo.learning.replicas import ALONE, Replicas
from vmpo.learning.schedules import schedule
from vmpo.learning.shuffling import shuffled, shuffles_steps
from vmpo.learning.target import freeze
from vmpo.learning.update import Update
from vmpo.networks.agent import load_state
from vmpo.networks.modes import own_modes

_GPU_ROWS = 65_536
log = logging.getLogger(__name__)


class Learner:
    """`load` may run in another thread while `train` does, so that a round is copied while the last one trains."""

    @own_modes(learning=True)
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        state: dict[str, Tensor] | None = None,
        version: int = 0,
        replicas: Replicas = ALONE,
    ) -> None:
        """Several `replicas` must have joined one process group. Each is then given its share of every round."""
        self.config, self.spaces, self.version, self.replicas = config, spaces, version, replicas
        self.device, self.device_name = choose_device(config.learner.device)
        self.update = Update(spaces, config, replicas).to(self.device)
        if state is not None:
            load_state(self.update, {name: each for name, each in state.items() if not name.startswith(PREFIX)})
        replicas.agree_on(self.update)
        self.device_name += set_precision(self.update.agent, self.device, config)
        self.step: Step = self.update
        if config.learner.compile and not all(each.core.can_compile for each in self.update.agent.towers if each.core):
            log.warning("note: the update is not compiled: the shapes in a recurrent core follow the resets")
        elif config.learner.compile:
            self.step = compile_for(self.device, self.update)

        # A pass over a whole round takes this many unrolls at a time, to stay in memory and in the cache.
        self._part_size, on_gpu = config.batch.batch_size, self.device.type == "cuda"
        if on_gpu and not spaces.layout.images:  # there, launching a batch costs more than its sums
            self._part_size = max(self._part_size, _GPU_ROWS // config.batch.unroll_length)
        self._copy_stream = torch.cuda.Stream() if on_gpu else None
        self._recovery = Recovery(self.update.agent, config.env.task_names, state or {})
        self._rounds: deque[tuple[Batch, list[int]]] = deque()  # each with the version of each of its unrolls

    def load(self, parts: Sequence[tuple[Unrolls, slice]]) -> None:
        """Put a round on the device."""
        with torch.cuda.stream(self._copy_stream) if self._copy_stream is not None else nullcontext():
            data = assemble(parts, self.device)
        if self._copy_stream is not None:
            self._copy_stream.synchronize()
        self._rounds.append((data, [unrolls.version for unrolls, part in parts for _ in unrolls.task[0, part]]))

    def unload(self) -> None:
        """Take back the newest round, of which another replica could not fetch its share."""
        self._rounds.pop()

    @own_modes(learning=True)
    def train(self, progress: float) -> TrainReport:
        """Train on the oldest loaded round, with `progress` of the budget spent."""
        # A GPU frees `loaded` for the copy stream, which does not wait for this one. So it lives until the round ends.
        started, (loaded, versions) = time.perf_counter(), self._rounds.popleft()
        self._require_lag_within_bound(set(versions))
        config, update, replicas, popart = self.config, self.update, self.replicas, self.update.agent.value_head
        data = loaded._replace(steps=replicas.gather(loaded.steps))
        lags = replicas.gather(self.version - torch.tensor([versions], device=self.device))
        schedule(update, config, progress, lag=lags.double().mean().item())

        # Prepare the value function, and record the target policy.
        restored, outliers = self._recovery.before_round(data.steps) if config.learner.tame_outliers else (False, {})
        if config.popart.warm_start and (restored or not self.version):
            start_level(popart, data.steps, config.loss.gamma)
        target = replicas.gather(freeze(update.agent, loaded, config, self._part_size))

        metrics = self._run_updates(data, target)
        # The statistics move only now, so that the whole round was trained with the scaling that sampled it.
        outliers |= self._update_statistics(data, loaded.steps.valid)
        self.version += 1

        metrics |= of_round(target, data.steps.valid, popart, update.optimiser.rate, config.env.task_names)
        steps, *values = torch.stack([each.double() for each in (data.steps.valid.sum(), *metrics.values())]).tolist()
        figures = dict(zip(metrics, values, strict=True))
        for name, value in figures.items():
            if not math.isfinite(value):
                cause = likeliest_cause(data, config.popart.max_scale, replicas)
                raise RunError(f"training diverged in round {self.version}: {name} is {value}. {cause}")
        return TrainReport(int(steps), time.perf_counter() - started, figures, outliers)

    def weights(self) -> Weights:
        return Weights(self.version, self.update.agent.arrays())

    def state(self) -> dict[str, Tensor]:
        """A copy on the CPU of all that a new learner needs to go on from here."""
        state = self.update.state_dict() | self._recovery.state()
        return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def _require_lag_within_bound(self, versions: set[int]) -> None:
        """The coordinator goes by the versions that it asked for. These are the ones that the samplers held."""
        for version in versions:
            if not 0 <= self.version - version <= self.config.sync.lag_bound:
                raise RunError(
                    f"the learner at version {self.version} was given unrolls of version {version}, but their lag "
                    f"must be from 0 to {self.config.sync.lag_bound}. This is a fault in vmpo, not in the settings"
                )

    def _run_updates(self, data: Batch, target: Target) -> dict[str, Tensor]:
        """One update for each batch of each epoch. Returns the means of their metrics, and the KL at the end."""
        pool = into_steps(data, target) if shuffles_steps(self.config) else (data, target)
        draws = shuffled(self.config, self.version, self.replicas, self.device)
        sample = draws[0].of(*pool)  # a random share of the round
        if self.config.popart.warm_start and returns_were_foreseen(data.steps, target):
            self.update.optimiser.rate.zero_()  # the rate that is logged
            return self.update.skip(*sample) | self.update.distance(*sample)
        history = []
        for draw in draws:
            metrics = self.step(*draw.of(*pool))
            history.append(torch.stack(list(metrics.values())))  # a copy: a CUDA graph's next replay overwrites them
        return dict(zip(metrics, torch.stack(history).mean(0), strict=True)) | self.update.distance(*sample)

    def _update_statistics(self, data: Batch, own_valid: Tensor) -> dict[str, str]:
        """Count this replica's observations into the running statistics. Returns warnings about outliers, by kind."""
        agent, outliers = self.update.agent, {}
        if agent.vector is not None and self.config.learner.tame_outliers:
            outliers = clip_observations(data, agent.vector, self.spaces.layout, self.replicas)
        rows = math.ceil(self._part_size * len(own_valid) / own_valid.shape[1])
        with self.replicas.pooling(agent):
            if agent.vector is not None:
                for vector, valid in zip(data.inputs.vector[:-1].split(rows), own_valid.split(rows), strict=True):
                    agent.vector.observe(vector, valid)
            agent.observe_images(data.inputs.images, own_valid, self.replicas.gather)
        return outliers
