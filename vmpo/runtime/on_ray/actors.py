"""The roles as Ray actors. `ps` shows each under its class's name."""

import os
import signal
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch

from vmpo.config import Config
from vmpo.data.partition import divide
from vmpo.data.records import SampleReport, Score, TrainReport, Unrolls, Weights
from vmpo.data.spaces import Spaces
from vmpo.errors import EnvError
from vmpo.learning.device import choose_device, learner_threads
from vmpo.learning.rendezvous import Place, Rendezvous
from vmpo.learning.replicas import Replicas
from vmpo.networks.agent import as_tensors
from vmpo.roles import evaluator, learner, sampler
from vmpo.runtime import definitions
from vmpo.runtime.host import FETCH_SECONDS
from vmpo.runtime.on_ray.nodes import NodeReport, reporter
from vmpo.runtime.on_ray.placement import replicas_share_a_node
from vmpo.system.memory import keep_freed_memory

_CLOSING_SECONDS = 0.5


class Actor:
    """Roles are built by `start`, not by the constructor, so that a failure comes back as itself."""

    def __init__(self, sees_gpus: bool) -> None:
        if not sees_gpus:  # Ray shows every GPU to an actor that asked for none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def placed(self) -> NodeReport:
        return reporter()()

    def _prepare(self, threads: int, packed: bytes) -> None:
        torch.set_num_threads(threads)
        keep_freed_memory()
        definitions.unpack(packed)

    def _prepare_for_envs(self, packed: bytes) -> None:
        self._prepare(1, packed)
        # A private Ray blocks it, and a program that an env starts would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray's handler exits by raising, which would pass for the env's


class Sampler(Actor):
    role: sampler.Sampler

    def start(
        self,
        config: Config,
        spaces: Spaces,
        packed: bytes,
        sizes: list[int],
        seed: np.random.SeedSequence,
        first_env: int,
    ) -> None:
        self._prepare_for_envs(packed)
        self._replaced_on_error = config.env.on_error == "restart"
        self.role = sampler.Sampler(config, spaces, sizes, seed, first_env)

    @ray.method(num_returns=2)
    def sample(self, groups: tuple[int, ...], weights: Weights | None) -> tuple[SampleReport, Unrolls]:
        if weights is not None:
            self.role.pull(weights)
        try:
            return self.role.sample(*groups)
        except EnvError:
            if self._replaced_on_error:  # by a kill, which closes nothing
                self.role.close()
            raise

    def close(self) -> bool:
        """Close some envs, and say whether that was all. So the driver can tell many slow ones from one that hangs."""
        return not hasattr(self, "role") or self.role.close(_CLOSING_SECONDS)


class Learner(Actor):
    """One replica. The first speaks for them all."""

    def __init__(self, sees_gpus: bool) -> None:
        super().__init__(sees_gpus)
        self._rendezvous = Rendezvous(ray.util.get_node_ip_address())

    def rendezvous_point(self) -> Place:
        if replicas_share_a_node():
            return Path(tempfile.mkdtemp(prefix="replicas-", dir=ray.get_runtime_context().get_temp_dir()), "store")
        return self._rendezvous.open()

    @ray.method(num_returns=2)
    def start(
        self,
        config: Config,
        spaces: Spaces,
        packed: bytes,
        state: dict[str, Any] | None,
        version: int,
        place: Place | None,
        rank: int,
    ) -> tuple[str, Weights | None]:
        self._prepare(learner_threads(config), packed)
        replicas = Replicas(tuple(divide(config.batch.batch_size, config.learner.replicas)), rank)
        if place:
            self._rendezvous.join(place, rank, config.learner.replicas, choose_device(config.learner.device)[0])
        self.role = learner.Learner(config, spaces, state and as_tensors(state), version, replicas)
        return self.role.device_name, self._weights()

    @ray.method(concurrency_group="load")
    def load(self, pieces: list[tuple[int, ray.ObjectRef, slice]]) -> frozenset[int]:
        """Fetch a round. If some results are gone, load nothing and return their tickets."""
        handles = [handle for _, handle, _ in pieces]
        distinct = list(set(handles))  # a refilled round may hold two pieces of one result
        ready, late = ray.wait(distinct, num_returns=len(distinct), timeout=FETCH_SECONDS)
        if late or (results := _fetched(handles)) is None:
            gone = {*late, *(handle for handle in ready if not _fetched([handle]))} or set(handles)
            return frozenset(ticket for ticket, handle, _ in pieces if handle in gone)
        self.role.load([(unrolls, columns) for unrolls, (_, _, columns) in zip(results, pieces, strict=True)])
        return frozenset()

    @ray.method(concurrency_group="load")
    def unload(self) -> None:
        self.role.unload()

    @ray.method(num_returns=2)
    def train(self, progress: float) -> tuple[TrainReport, Weights | None]:
        return self.role.train(progress), self._weights()

    def state(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.role.state().items()}

    def _weights(self) -> Weights | None:
        return None if self.role.replicas.rank else self.role.weights()


class Evaluator(Actor):
    def evaluate(self, config: Config, spaces: Spaces, packed: bytes, weights: Weights) -> Score:
        self._prepare_for_envs(packed)
        return evaluator.Evaluator(config, spaces).evaluate(weights)


def _fetched(handles: list[ray.ObjectRef]) -> list[Unrolls] | None:
    try:
        return ray.get(handles, timeout=FETCH_SECONDS)
    except ray.exceptions.RayError:
        return None
