"""Joining a running Ray cluster as a driver. avgaze never starts one."""

import ctypes
import logging
import os
import signal
import site
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from avgaze.labelers.errors import UserError

logger = logging.getLogger(__name__)

# Ray reads these as it is imported.
_DRIVER_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # or a wrong port, such as the dashboard's, is tried for many minutes
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after the end would start a cluster
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the current folder, videos and secrets included
    # Or Ray finds this machine's address by aiming a socket at 8.8.8.8. A driver takes it from its node anyway.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_WAIT_SECONDS = 10
_ARG_START = 45  # the place of arg_start among the fields that follow the name in /proc/self/stat; see proc(5)


def require_cluster(address: str) -> None:
    """Raise UserError unless Ray is installed and something listens at the address.

    Ray itself would try a dead address for many minutes.
    """
    if not find_spec("ray"):
        raise UserError("--ray needs Ray. In avgaze's source folder, run: pip install '.[ray]'")
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path or parts.username:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _WAIT_SECONDS).close()
    except ValueError:
        raise UserError(
            "--ray takes the HOST:PORT that `ray start --head` prints. Ray Client (ray://) cannot be used, since "
            "video goes through this machine's object store: run this on a node."
        ) from None
    except OSError as error:
        raise UserError(f"--ray {address}: {error.strerror or error}. Is the cluster running there?") from None


@contextmanager
def connected(address: str, labeler_names: Iterable[str] = ()) -> Iterator[None]:
    """Stay connected to the cluster, and send it the modules of the user's own labelers.

    A connection that the caller made is left as it is.
    """
    if "ray" not in sys.modules:
        os.environ.update(_DRIVER_DEFAULTS | os.environ)
    require_cluster(address)
    import ray

    if ray.is_initialized():
        yield
        return
    modules = _uninstalled_modules(labeler_names)
    on_term, debugger = signal.getsignal(signal.SIGTERM), os.environ.get("PYTHONBREAKPOINT")
    try:
        with _command_line_hidden():
            runtime_env = {"py_modules": modules} if modules else None
            ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.CRITICAL)
    except (ConnectionError, RuntimeError) as error:
        cause = str(error.__cause__ or error).partition(" Last connection error")[0]  # a traceback follows
        raise UserError(
            f"--ray {address}: {cause}\nThe port must be the head's own (6379 by default), and this "
            "machine a node with the same Ray and Python. `ray start --address … --num-cpus 0` joins and takes no work."
        ) from None
    finally:  # Ray has put in its own handler and debugger
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)
        if debugger is not None:
            os.environ["PYTHONBREAKPOINT"] = debugger
    try:
        yield
    finally:
        ray.shutdown()


def _uninstalled_modules(labeler_names: Iterable[str]) -> list[str]:
    """Find the file or the package's folder of each `module:Class` that pip did not install."""
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    paths = []
    for module in {name.partition(":")[0].partition(".")[0] for name in labeler_names if ":" in name} - {"avgaze"}:
        if module != "__main__" and (spec := find_spec(module)):
            paths += spec.submodule_search_locations or [str(spec.origin)]
    return sorted(path for path in paths if not any(map(Path(path).is_relative_to, installed)))


@contextmanager
def _command_line_hidden() -> Iterator[None]:
    """Give this process the title "avgaze" for a moment.

    Ray copies the command line that `ps` shows, --proxy and all, to the cluster's list of jobs, and has no option
    against it. The setproctitle package is no help: it silently does nothing where the line exceeds 8 kB.
    """
    start = end = 0
    if sys.platform == "linux":
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start, end = int(fields[_ARG_START]), int(fields[_ARG_START + 1])
    if not start:
        logger.warning("Ray's list of jobs will show this command line. Keep secrets in the environment instead.")
        yield
        return
    original = ctypes.string_at(start, end - start)
    ctypes.memmove(start, b"avgaze\0".ljust(len(original)), len(original))
    try:
        yield
    finally:
        ctypes.memmove(start, original, len(original))
