"""How replicas find each other: on one node in a file, and across nodes at a port that the first one opens."""

import os
import socket
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.distributed as distributed

from vmpo.errors import InputError

Place = Path | tuple[str, int]
_TIMEOUT = timedelta(days=1)  # it is the driver that decides when a replica has hung


class Rendezvous:
    def __init__(self, address: str) -> None:
        """`address` is this node's. Left to itself, torch would listen on all of them."""
        self._own, self._listener = address, -1

    def open(self) -> tuple[str, int]:
        """For the first replica to call. It gives a place to `join`."""
        family = socket.AF_INET6 if ":" in self._own else socket.AF_INET
        listener = socket.create_server((self._own, 0), family=family)
        port, self._listener = listener.getsockname()[1], listener.detach()
        return self._own, port

    def join(self, place: Place, rank: int, count: int, device: torch.device) -> None:
        """Wait for the others. From then on `torch.distributed` reaches them."""
        store: distributed.Store
        if isinstance(place, Path):
            address, store = "127.0.0.1", distributed.FileStore(str(place), count)
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):  # a site's choice is for traffic between nodes
                os.environ.pop(name, None)
        else:
            address, listener = self._own, None if rank else self._listener
            store = distributed.TCPStore(*place, count, not rank, master_listen_fd=listener, wait_for_workers=False)
        store.set_timeout(_TIMEOUT)
        store.set(f"device {rank}", device.type)
        if len({store.get(f"device {other}") for other in range(count)}) > 1:
            raise InputError("only some of the learner's replicas can use a GPU. Set learner.device to cuda or cpu")
        backend = _nccl_at(address) if device.type == "cuda" else _gloo_at(address)
        distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_TIMEOUT)
        distributed.all_reduce(torch.zeros(1, device=device))  # NCCL connects at its first use
        if self._listener >= 0:
            self._stop_listening()

    def _stop_listening(self) -> None:
        """The store admits anyone, and has no way to close. The replicas keep their connections, which NCCL polls.

        Its descriptor is replaced and not closed, since the store closes that number itself when it ends.
        """
        with socket.socket() as unbound:
            os.dup2(unbound.fileno(), self._listener, inheritable=False)


def _nccl_at(address: str) -> str:
    """NCCL accepts an interface's name, but not an address."""
    for name, held in psutil.net_if_addrs().items():
        if any(each.address == address for each in held):
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    return "nccl"


def _gloo_at(address: str) -> str:
    """torch's own Gloo backend binds an interface's first address, which may be a public one."""
    if "GLOO_SOCKET_IFNAME" in os.environ:
        return "gloo"
    distributed.Backend.register_backend("bound", partial(_bound_gloo, address), devices=["cpu"])
    return "bound"


def _bound_gloo(address: str, store: distributed.Store, rank: int, count: int, timeout: timedelta) -> object:
    gloo: Any = distributed.ProcessGroupGloo  # torch's stubs lack the options
    options = gloo._Options()
    options._devices, options._timeout = [gloo.create_device(hostname=address)], timeout
    return gloo(store, rank, count, options)
