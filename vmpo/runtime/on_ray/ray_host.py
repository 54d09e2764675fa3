"""Ray's actors and object references, as the `Host` that the actor runtime drives."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, get_args

import ray
from ray.exceptions import RayError, RayTaskError

from vmpo.config import Config
from vmpo.data.spaces import Spaces
from vmpo.physics.batch import KERNELS
from vmpo.runtime.actor_host import Failure, Role
from vmpo.runtime.on_ray import actors, node_versions, script_definitions
from vmpo.runtime.on_ray.connection import is_private
from vmpo.runtime.on_ray.placement import Placement
from vmpo.runtime.on_ray.wide_sampler import WideSampler


class RayHost:
    """A handle is an object reference. The driver owns them all, so none dies with the actor that made it."""

    def __init__(self, config: Config, spaces: Spaces, placement: Placement) -> None:
        self._setups = {role: (config, spaces, script_definitions.pack(config, role)) for role in get_args(Role)}
        self.placement, self.driver = placement, node_versions.reporter()()
        if not is_private():
            node_versions.check_present_nodes(self.driver)
        self._sampler = WideSampler if config.cluster.sampler_cores > 1 else actors.Sampler
        self._classes = {
            "sampler": actors.as_remote(self._sampler, **placement.sampler),
            "learner": actors.as_remote(actors.Learner, concurrency_groups={"load": 1}, **placement.learner),
            "evaluator": actors.as_remote(actors.Evaluator, **placement.evaluator),
        }
        self._avoided: set[str] = set()
        self._arrived: SimpleQueue[tuple[Any, Future]] = SimpleQueue()

    def spawn(self, role: Role) -> Any:
        kernels = KERNELS if role == "sampler" else {}
        return self._classes[role].remote(*self._setups[role], self.placement.sees_gpus(role), kernels)

    def call(self, actor: Any, method: str, *arguments: Any) -> Any:
        return getattr(actor, method).remote(*arguments)

    def watch(self, handle: ray.ObjectRef, label: Any) -> None:
        # A callback costs the same for any number of samplers, where `ray.wait` would go through them all.
        handle.future().add_done_callback(lambda future: self._arrived.put((label, future)))

    def answers(self, seconds: float) -> Iterator[tuple[Any, Any]]:
        try:
            first = self._arrived.get(timeout=seconds)
        except Empty:
            return
        for label, future in [first, *(self._arrived.get() for _ in range(self._arrived.qsize()))]:
            yield label, _outcome(future.result)

    def fetch(self, handle: ray.ObjectRef, seconds: float) -> Any:
        return _outcome(lambda: ray.get(handle, timeout=seconds))

    def kill(self, actor: Any) -> None:
        with suppress(RayError):
            ray.kill(actor)

    def check_node(self, report: node_versions.NodeReport) -> None:
        node_versions.require_same_versions(report, self.driver)

    def avoid(self, report: node_versions.NodeReport) -> None:
        avoided = self._avoided | {report[2]}
        if {node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")} - avoided:
            self._avoided, elsewhere = avoided, {"ray.io/node-id": f"!in({','.join(avoided)})"}
            self._classes["sampler"] = actors.as_remote(
                self._sampler, label_selector=elsewhere, **self.placement.sampler
            )

    def shortage(self) -> str:
        return self.placement.shortage()


def _outcome(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except RayTaskError as error:
        return Failure(str(error).strip(), error.cause)
    except RayError as error:
        return Failure(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
