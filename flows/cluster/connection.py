"""Joining a running Ray cluster as a driver. avgaze never starts one."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from unittest import mock
from urllib.parse import urlsplit

from avgaze.flows.prefect_api import NO_TELEMETRY
from avgaze.labelers.errors import UserError

# Ray reads these as it is imported.
_QUIET_DRIVER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # or a wrong port, such as the dashboard's, is tried for many minutes
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after the end would start a cluster
    # Or Ray finds this machine's address by aiming a socket at 8.8.8.8. A driver takes it from its node anyway.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# Ray writes these to its logs, so nothing secret belongs here.
_ON_NODES = NO_TELEMETRY | {"HF_HUB_DISABLE_TELEMETRY": "1", "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false"}
_WAIT_SECONDS = 10


def require_cluster(address: str) -> None:
    """Ray itself tries a dead address for many minutes."""
    if not find_spec("prefect_ray"):
        raise UserError("--ray needs prefect-ray. In avgaze's source folder, run: pip install '.[ray]'")
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path or parts.username:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _WAIT_SECONDS).close()
    except ValueError:
        raise UserError(
            "--ray takes the HOST:PORT that `ray start --head` prints. Ray Client (ray://) cannot be used, since "
            "the nodes read files from this machine: run this on a node."
        ) from None
    except OSError as error:
        raise UserError(f"--ray {address}: {error.strerror or error}. Is the cluster running there?") from None


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ.update(_QUIET_DRIVER)
    import ray

    # A proxy that a node has for other purposes must not get the password of a server on loopback.
    on_nodes = _ON_NODES | {name: os.environ[name] for name in ("no_proxy", "NO_PROXY") if name in os.environ}
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        with (
            # Ray puts the driver's folder first on its workers' path, where a user's own flows/ would hide ours.
            contextlib.chdir("/"),
            # It has no option against sending the command line, --proxy and all, to the head's list of jobs.
            mock.patch("ray._private.utils.get_entrypoint_name", lambda: "avgaze"),
        ):
            ray.init(address, runtime_env={"env_vars": on_nodes}, log_to_driver=False, logging_level=logging.CRITICAL)
    except (ConnectionError, RuntimeError) as error:
        cause = str(error.__cause__ or error).partition(" Last connection error")[0]  # a traceback follows
        raise UserError(
            f"--ray {address}: {cause}\nThe port must be the head's own (6379 by default), and this "
            "machine a node with the same Ray and Python. `ray start --address … --num-cpus 0` joins and takes no work."
        ) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_term)  # Ray has put in its own handler
    try:
        yield
    finally:
        ray.shutdown()
