"""A private Prefect server for `avgaze schedule`, when the user has none. Prefect's temporary one fires no schedule.

It is a child process on loopback, with a random password. It shuts down when its stdin closes, which happens however
the command ends.
"""

import asyncio
import atexit
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from urllib.request import getproxies

from avgaze.labelers.errors import UserError

# The server waits for weeks, so it runs only what a schedule needs.
_UNUSED_SERVICES = (
    "CANCELLATION_CLEANUP",
    "CLEANUP_RECONCILER",
    "EVENT_PERSISTER",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "TASK_RUN_RECORDER",
    "TRIGGERS",
)
_SERVER_SETTINGS = {f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED_SERVICES} | {
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
}
_SHUTDOWN_SECONDS = 10


def start_private_server(folder: Path) -> None:
    """Start the server with an empty database in `folder`, and point Prefect at it, here and in child processes."""
    from prefect.context import refresh_global_settings_context

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    home, password = tempfile.mkdtemp(dir=folder), f"avgaze:{secrets.token_urlsafe()}"
    settings = _SERVER_SETTINGS | {
        "PREFECT_HOME": home,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home}/prefect.db",
        "PREFECT_SERVER_API_AUTH_STRING": password,
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | settings,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # so that it is still there to record what Ctrl-C did
        )
    atexit.register(_stop, server)  # last in, first out: Prefect's clients send what they hold before this
    if not (server.stdout and server.stdout.readline()):
        raise UserError("The private Prefect server did not start. Set PREFECT_API_URL to use one of your own.")
    os.environ.update(
        PREFECT_API_URL=f"http://127.0.0.1:{port}/api",
        PREFECT_API_AUTH_STRING=password,
        PREFECT_LOGGING_TO_API_ENABLED="false",
    )
    # A proxy that is set for downloads must not get the password.
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [getproxies().get("no"), "127.0.0.1"]))
    refresh_global_settings_context()


def _stop(server: "subprocess.Popen[bytes]") -> None:
    try:
        server.communicate(timeout=_SHUTDOWN_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()


async def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(), log_level="critical", timeout_graceful_shutdown=1))

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.05)
    if server.started:
        print("ready", flush=True)
    await serving


if __name__ == "__main__":
    try:
        asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
    finally:
        shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
