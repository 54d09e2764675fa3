"""The roles as Ray actors. `ps` shows each under its class's name."""

import gc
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
from vmpo.errors import EnvError, InputError
from vmpo.learning.device import choose_device, learner_threads
from vmpo.learning.rendezvous import Place, Rendezvous
from vmpo.learning.replicas import Replicas
from vmpo.networks.agent import as_tensors
from vmpo.physics.batch import KERNELS
from vmpo.roles import evaluator, learner, sampler
from vmpo.runtime.actor_host import FETCH_SECONDS
from vmpo.runtime.on_ray import script_definitions
from vmpo.runtime.on_ray.node_versions import NodeReport, reporter
from vmpo.runtime.on_ray.placement import replicas_share_a_node
from vmpo.system.memory import keep_freed_memory

_CLOSING_SECONDS = 0.5
_MISSING_MODULE = (
    "The env works in the driver, so install its module on every node, or put it in the working folder "
    "and name it as module:name. cluster.ship sends further modules."
)


class Actor:
    """A role is built by `start` and not by the constructor, so that an error reaches the driver as itself."""

    def __init__(
        self, config: Config, spaces: Spaces, packed_definitions: bytes, sees_gpus: bool, kernels: dict
    ) -> None:
        self.config, self.spaces, self._packed_definitions = config, spaces, packed_definitions
        KERNELS.update(kernels)  # those that the driver has compiled. They serve only on its kind of processor
        if not sees_gpus:  # Ray shows every GPU to an actor that asked for none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def placed(self) -> NodeReport:
        return reporter()()

    def _prepare(self, threads: int) -> None:
        torch.set_num_threads(threads)
        keep_freed_memory()
        script_definitions.unpack(self._packed_definitions)
        gc.freeze()  # or the collector would now and then stop the role for 0.2 s, to go through torch's objects

    def _prepare_for_envs(self) -> None:
        self._prepare(threads=1)
        # A private Ray blocks SIGTERM, and a program that an env starts would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray's handler exits by raising, which would pass for the env's


class Sampler(Actor):
    def start(self, sizes: list[int], seed: np.random.SeedSequence, first_env: int, progress: float) -> None:
        try:
            self._prepare_for_envs()
            self.role = sampler.Sampler(self.config, self.spaces, sizes, seed, first_env, progress)
        except Exception as error:
            if _comes_from_a_missing_module(error):
                raise InputError(f"{error}\n{_MISSING_MODULE}") from None
            raise

    @ray.method(num_returns=2)
    def sample(self, group: int, weights: Weights | None, progress: float) -> tuple[SampleReport, Unrolls]:
        try:
            return self._sample(group, weights, progress)
        except EnvError:
            while self.config.env.on_error == "restart" and not self.close():
                pass  # this actor is then killed, which closes nothing
            raise

    def close(self) -> bool:
        """Close some envs, and say whether that was all. So the driver can tell many slow ones from one that hangs."""
        return not hasattr(self, "role") or self.role.close(_CLOSING_SECONDS)

    def _sample(self, group: int, weights: Weights | None, progress: float) -> tuple[SampleReport, Unrolls]:
        self.role.progress = progress
        if weights is not None:
            self.role.pull(weights)
        return self.role.sample(group)


class Learner(Actor):
    """One replica. Only the first sends the weights."""

    def __init__(self, *setup: Any) -> None:
        super().__init__(*setup)
        self._rendezvous = Rendezvous(ray.util.get_node_ip_address())

    def rendezvous_point(self) -> Place:
        if replicas_share_a_node():
            return Path(tempfile.mkdtemp(prefix="replicas-", dir=ray.get_runtime_context().get_temp_dir()), "store")
        return self._rendezvous.open()

    @ray.method(num_returns=2)
    def start(
        self, state: dict[str, Any] | None, version: int, point: Place | None, rank: int
    ) -> tuple[str, Weights | None]:
        config = self.config
        self._prepare(learner_threads(config))
        replicas = Replicas(tuple(divide(config.batch.batch_size, config.learner.replicas)), rank)
        if point:
            self._rendezvous.join(point, rank, config.learner.replicas, choose_device(config.learner.device)[0])
        self.role = learner.Learner(config, self.spaces, state and as_tensors(state), version, replicas)
        return self.role.device_name, self._weights()

    @ray.method(concurrency_group="load")
    def load(self, pieces: list[tuple[int, ray.ObjectRef, slice]]) -> frozenset[int]:
        """Fetch a round. If some results are gone, load nothing and return their tickets."""
        if torch.get_num_threads() > 1:  # this thread's. With a second team, OpenMP would put both to sleep at each op
            torch.set_num_threads(1)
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
    def __init__(self, *setup: Any) -> None:
        super().__init__(*setup)
        os.nice(4)  # it has no core of its own, and whichever role it holds up holds up the others

    def evaluate(self, weights: Weights) -> Score:
        self._prepare_for_envs()
        return evaluator.Evaluator(self.config, self.spaces).evaluate(weights)


def as_remote(role: type, **options: Any) -> Any:
    options["enable_task_events"] = False  # a record of every call, for Ray's dashboard, slows the caller
    return ray.remote(**options)(role)


def _comes_from_a_missing_module(error: BaseException | None) -> bool:
    return isinstance(error, ModuleNotFoundError) or bool(error and _comes_from_a_missing_module(error.__context__))


def _fetched(handles: list[ray.ObjectRef]) -> list[Unrolls] | None:
    try:
        return ray.get(handles, timeout=FETCH_SECONDS)
    except ray.exceptions.RayError:
        return None
