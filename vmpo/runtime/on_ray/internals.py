"""All that vmpo relies on in Ray's private or undocumented parts.

pyproject.toml holds Ray to one minor version for this file's sake. Before raising that, run test_internals.py,
which fails where a part has moved, and the Slurm rehearsal, whose script sets some of Ray's lesser-known variables.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services, utils
from ray._private.runtime_env import packaging

from vmpo.system.cpus import usable_cores


def init(address: str, **options: Any) -> None:
    """`ray.init`, but SIGTERM stays the caller's, and `uv run` uploads the working folder only if the user asks."""
    name = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    with (
        patch.object(ray_constants, name, name in os.environ and getattr(ray_constants, name)),
        patch.object(utils, "set_sigterm_handler"),
    ):
        ray.init(address, **options)


def init_on_loopback(folder: Path, **options: Any) -> None:
    """Start a Ray of this machine alone, with its sockets and logs in `folder`. Call it inside `no_address_lookup`."""
    cpus = min(utils.get_num_cpus(), usable_cores())  # Ray does not know the affinity
    options |= {"num_cpus": cpus, "object_store_memory": _object_store_bytes()}
    with _only_what_actors_need():
        init("local", _node_ip_address="127.0.0.1", _temp_dir=str(folder), **options)


@contextmanager
def _only_what_actors_need() -> Iterator[None]:
    """Leave out the API server, which is what asks the clouds' metadata addresses where it is, even with no dashboard.

    It would also double the time that Ray takes to start, with the autoscaler, the metrics and the idle workers.
    """
    unused = ("RAY_enable_metrics_collection", "RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver")
    with (
        patch.object(node.Node, "start_api_server"),
        patch.object(node.Node, "start_monitor"),
        patch.object(utils, "get_dashboard_dependency_error"),  # any answer but None starts a node's agent bare
        patch.dict(os.environ, dict.fromkeys(unused, "0")),
    ):
        yield


def _object_store_bytes() -> int:
    """Ray's own choice, cut to fit shared memory. If it is even a little too large, Ray puts all of it on disk."""
    wanted = utils.resolve_object_store_memory(utils.estimate_available_memory())
    room = int(0.95 * utils.get_shared_memory_bytes()) if sys.platform == "linux" else 0
    return min(wanted, room) if room >= ray_constants.OBJECT_STORE_MINIMUM_MEMORY_BYTES else wanted


@contextmanager
def no_address_lookup() -> Iterator[None]:
    """Otherwise Ray swaps 127.0.0.1 for the machine's address, found by pointing a socket at a public name server."""
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),  # for its processes, on Linux too
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # for this one
    ):
        yield


@contextmanager
def packing_despite_gitignore(modules: Sequence[Path], is_left_out: Callable[[Path, Path], bool]) -> Iterator[None]:
    """In `modules`, Ray packs all but what a .rayignore names and each path for which `is_left_out(module, path)`.

    Its public switch and its `excludes` would apply to every upload alike, a working folder's included.
    """
    rays_own = packaging.get_excludes_from_ignore_files

    def rules_from(path: Path, include_gitignore: bool, **options: Any) -> list[Callable[[Path], bool]]:
        module = next((module for module in modules if path.is_relative_to(module)), None)
        if module and path != module and is_left_out(module, path):
            return [lambda _: True]
        return rays_own(path, include_gitignore and not module, **options)

    with patch.object(packaging, "get_excludes_from_ignore_files", rules_from):
        yield


def packed_files(module: Path) -> list[Path]:
    """The files that Ray would upload."""
    paths: list[Path] = []
    packaging._dir_travel(module, [], paths.append, include_gitignore=True)
    return [path for path in paths if path.is_file()]


def upload_limit() -> int:
    """In bytes, for each module. Ray does not compress them."""
    return packaging.GCS_STORAGE_MAX_SIZE


def shutdown_by_killing() -> None:
    """`ray.shutdown`, for processes that ignore SIGTERM."""
    with patch.object(services.ConsolePopen, "terminate", services.ConsolePopen.kill):
        ray.shutdown()
