"""Check that every node runs the same code."""

from collections.abc import Callable

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vmpo.errors import InputError

NodeReport = tuple[str, dict[str, str], str]  # the node's name, its packages' versions, and its id
_ANSWER_SECONDS = 30.0


def reporter() -> Callable[[], NodeReport]:
    """A closure travels by value, so it runs on a node that has another vmpo, or none."""

    def report() -> NodeReport:
        import socket
        from importlib.metadata import distributions

        import ray

        node = ray.get_runtime_context().get_node_id()
        versions = {
            name: next((each.version for each in distributions(name=name)), "missing")
            for name in ("vmpo", "mujoco", "gymnasium")
        }
        return f"{socket.gethostname()} ({ray.util.get_node_ip_address()}, Ray node {node[:8]})", versions, node

    return report


def require_same_versions(theirs: NodeReport, ours: NodeReport) -> None:
    for name, version in theirs[1].items():
        if version != ours[1][name]:
            raise InputError(
                f"on node {theirs[0]} {name} is {version}, but the driver has {ours[1][name]}. "
                "Install the same version on every node"
            )


def check_present_nodes(ours: NodeReport) -> None:
    """Nodes that come later, or do not answer now, are checked when a role lands on them."""
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(reporter())
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in ray.nodes()
        if node["Alive"]
    ]
    for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_SECONDS)[0]:
        try:
            require_same_versions(ray.get(answer), ours)
        except ray.exceptions.RayError:
            continue
