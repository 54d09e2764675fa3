"""Start a private Ray, or join a running one."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import ray

from vmpo.config import Config
from vmpo.errors import InputError
from vmpo.runtime.on_ray import cleanup_process, internals
from vmpo.runtime.on_ray.module_upload import upload_of_modules

_PRIVATE = "vmpo_private"  # a resource that marks a Ray as one of ours
_CONNECT_SECONDS = 5.0
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, however often it starts
_LONGEST_PARENT = 23  # a socket's path has 107 bytes, or 103 on a Mac, and Ray needs the rest
log = logging.getLogger(__name__)


def is_private() -> bool:
    """Whether the connected Ray is one that vmpo started on this machine."""
    return _PRIVATE in ray.cluster_resources()


@contextmanager
def connected(config: Config) -> Iterator[None]:
    """A connection that the caller already has is used as it is, and left open."""
    with ExitStack() as stack:
        # A call that fails gives its error for each of its results, and Ray would print those that nobody reads.
        stack.enter_context(patch.dict(os.environ, RAY_IGNORE_UNHANDLED_ERRORS="1"))
        if not ray.is_initialized():
            if config.cluster.address:
                stack.callback(ray.shutdown)
                _join(config)
            else:
                stack.enter_context(_private_ray())
        yield


@contextmanager
def _private_ray() -> Iterator[None]:
    """On loopback alone, behind a token, and in touch with nothing outside."""
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
    with _private_folder() as folder, patch.dict(os.environ, settings), internals.no_address_lookup():
        try:
            with patch.dict(os.environ, PYTHONPATH=path), _children_ignore_stops():
                internals.init_on_loopback(
                    folder / "ray",  # Ray opens the folder that it is given to every user
                    include_dashboard=False,
                    resources={_PRIVATE: 1},
                    logging_level=logging.ERROR,
                )
            yield
        finally:
            internals.shutdown_by_killing()


@contextmanager
def _private_folder() -> Iterator[Path]:
    """For this user alone, with a path short enough for Ray's sockets. It stays only if its logs may be of use."""
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    parent = parent if len(os.fsencode(parent)) <= _LONGEST_PARENT and parent.is_dir() else Path("/tmp")
    folder = Path(tempfile.mkdtemp(prefix="vmpo-", dir=parent))
    with _children_ignore_stops():
        process = cleanup_process.start(folder)
    failed = False
    try:
        yield folder
    except Exception as error:
        if failed := not isinstance(error, InputError):
            log.warning("note: Ray's logs are in %s", folder)
        raise
    finally:
        cleanup_process.finish(process, keep_folder=failed)


@contextmanager
def _children_ignore_stops() -> Iterator[None]:
    """`timeout`, Slurm and a closed terminal signal a whole job, and the driver needs Ray in order to save."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _join(config: Config) -> None:
    address = config.cluster.address
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not host or not port.isdigit()):
        raise InputError(f"cluster.address is '{address}'; it must be auto or the head's host:port")
    with upload_of_modules(config) as runtime_env:
        try:
            if address != "auto":  # Ray would keep trying for minutes
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            internals.init(address, runtime_env=runtime_env, logging_level=logging.ERROR)
        except ray.exceptions.RuntimeEnvSetupError as error:
            raise InputError(f"cannot send your modules to the nodes: {error}") from None
        except (OSError, OverflowError, ray.exceptions.AuthenticationError) as error:
            raise InputError(
                f"cannot join Ray at cluster.address {address}: {error}\n"
                "To start a private Ray instead, pass --cluster.address ''"
            ) from None
