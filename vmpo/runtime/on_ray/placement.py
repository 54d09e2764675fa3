"""Which resources each role asks Ray for."""

from collections import Counter
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from vmpo.config import Config
from vmpo.config.loading import override
from vmpo.data.spaces import Spaces
from vmpo.errors import InputError
from vmpo.runtime.actor_host import Role
from vmpo.runtime.costs import Costs
from vmpo.runtime.on_ray.connection import is_private
from vmpo.runtime.sizing import Machine, fit

_RESERVE_SECONDS = 10


class Placement:
    """An actor that cannot be placed waits, and the autoscaler takes that as a request for nodes."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        """`self.config` is `config`, fitted to the cluster."""
        cluster, private, replicas = config.cluster, is_private(), config.learner.replicas
        nodes, cpus, _ = cluster_size()
        self._gpus = gpus = _gpus_of_a_replica(config)
        here, cpus_of = ray.get_runtime_context().get_node_id(), _by_node("CPU")
        # The driver's node is the one that is not taken away, so a learner with no GPU stays there.
        stays = not gpus and cpus_of[here] >= replicas
        homes = [here] * replicas if stays else list(_by_node("GPU" if gpus else "CPU").elements())[:replicas]

        # A run that names its samplers may be sharing the cluster, so the learner counts on no more than their cores.
        named = 0 if private else cluster.samplers * (cluster.sampler_cores or 1)
        usable = (named,) if named else tuple((cpus_of - Counter(homes * (nodes > 1))).values())
        machine = Machine(usable, min(max(sum(usable), 1), cpus_of[homes[0]] if homes else 1), bool(gpus))
        least = 1 if private else cluster.min_samplers  # no more nodes will come to a private Ray
        config = override(config, {"cluster.min_samplers": least})
        self.config = fit(config, spaces, machine, Costs(config, spaces))
        samplers, each = self.config.cluster.samplers, self.config.cluster.sampler_cores

        # On one node that holds the whole run, the learner shares the samplers' cores.
        reserves = not private and (nodes > 1 or named > cpus or not cpus)
        # Threads that were chosen for async have cores that the samplers left.
        own_cpus = self.config.learner.threads if config.sync.mode == "async" and not config.learner.threads else 1
        learner_cpus = replicas * own_cpus * reserves
        free = int(ray.available_resources().get("CPU", 0)) - learner_cpus
        beside_learner = cpus_of - Counter(homes * own_cpus * reserves)
        room = min(free // each, sum(count // each for count in beside_learner.values()))
        self.samplers_at_start = samplers if private else max(least, min(samplers, room))
        self.needs = f"{samplers * each + learner_cpus} CPUs" + f" and {replicas} GPU{'s' * (replicas > 1)}" * gpus
        self.needs += f", with {each} CPUs on one node for each sampler" * (each > 1)

        beside_driver = NodeAffinitySchedulingStrategy(here, soft=True)
        self.sampler = {"num_cpus": 0 if private else each, "scheduling_strategy": "SPREAD"}
        self.evaluator = {"num_cpus": 0, "scheduling_strategy": beside_driver}
        self.learner: dict[str, Any] = {"num_cpus": 0, "num_gpus": gpus, "scheduling_strategy": beside_driver}
        self._reserved: PlacementGroup | None = None
        if reserves:
            self._reserve_for_learner(own_cpus, here if stays else None)

    def _reserve_for_learner(self, cpus: int, node: str | None) -> None:
        """For the whole run, or a waiting sampler would take the CPU of a learner that restarts."""
        replicas, gpus = self.config.learner.replicas, self._gpus
        self.learner["num_cpus"] = 1
        self._reserved = placement_group(
            [{"CPU": 1, "GPU": 1} if gpus else {"CPU": cpus}] * replicas,
            strategy="PACK",  # on as few nodes as can be, since they talk at every update
            bundle_label_selector=[{"ray.io/node-id": node}] * replicas if node else None,
        )
        if not self._reserved.wait(_RESERVE_SECONDS) and _is_free(CPU=replicas, GPU=replicas * gpus):
            # Another run holds the CPUs where the learner belongs, so any will do.
            remove_placement_group(self._reserved)
            self._reserved = placement_group([{"GPU": 1}] * replicas * gpus + [{"CPU": 1}] * replicas, "PACK")
            self._reserved.wait(_RESERVE_SECONDS)
            self.learner["num_cpus"] = 1 - gpus
        self.learner["scheduling_strategy"] = PlacementGroupSchedulingStrategy(self._reserved)

    def sees_gpus(self, role: Role) -> bool:
        """Either the learner has those that Ray gave it, or the envs are free to use the node's."""
        return (role == "learner") == bool(self._gpus)

    def shortage(self) -> str:
        if is_private():  # its roles reserve no CPU, so they lack only time
            return "They are still starting, on this machine"
        (_, cpus, gpus), free = cluster_size(), ray.available_resources().get("CPU", 0)
        return f"The run needs {self.needs}; the cluster has {cpus} CPUs ({free:.0f} free) and {gpus} GPUs"

    def close(self) -> None:
        if self._reserved is not None:
            remove_placement_group(self._reserved)


def cluster_size() -> tuple[int, int, int]:
    """The nodes, CPUs and GPUs that the connected cluster has now."""
    cpus = _by_node("CPU")
    return len(cpus), cpus.total(), _by_node("GPU").total()


def _gpus_of_a_replica(config: Config) -> int:
    present, replicas = _by_node("GPU").total(), config.learner.replicas
    if config.learner.device == "cuda" and not present:
        raise InputError("learner.device is cuda, but the cluster has no GPU")
    gpus = int(config.learner.device != "cpu" and present > 0)
    if is_private() and gpus and present < replicas:  # elsewhere more may come
        raise InputError(
            f"learner.replicas is {replicas}, and each needs a GPU, but this machine has {present}. "
            "Lower it, or set learner.device to cpu"
        )
    return gpus


def _by_node(resource: str) -> Counter[str]:
    return Counter({node["NodeID"]: int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"]})


def replicas_share_a_node() -> bool:
    """For a replica to call, once they all have a place."""
    if reserved := ray.util.get_current_placement_group():
        return len(set(placement_group_table(reserved)["bundles_to_node_id"].values())) == 1
    return cluster_size()[0] == 1


def _is_free(**needs: int) -> bool:
    free = ray.available_resources()
    return all(free.get(kind, 0) >= count for kind, count in needs.items())
