"""The Prefect API for a command: the user's own, or a private one that lives in a thread of this process.

A thread cannot outlive the command, however that is killed, and it spares importing Prefect a second time.
"""

import asyncio
import contextlib
import gc
import os
import secrets
import socket
import threading
from collections.abc import Mapping
from pathlib import Path
from urllib.request import getproxies

from platformdirs import user_cache_path

from avgaze.labelers.errors import UserError

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
_PRIVATE = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
    "PREFECT_LOGGING_TO_API_ENABLED": "false",
    # Nobody looks at a private server afterwards, so it keeps nothing on disk.
    "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///:memory:",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
}


def connect(scheduler: Mapping[str, str] | None = None) -> None:
    """Call once, before Prefect is imported: it reads its settings then.

    `scheduler` makes a private server one that fires schedules, and gives its settings.
    """
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    gc.disable()  # Prefect's import makes a million objects that last; collecting among them doubles its time
    try:
        if os.environ.get("PREFECT_API_URL"):
            _require_reachable()
        else:
            _serve_privately(scheduler or {})
    finally:
        gc.freeze()
        gc.enable()


def _require_reachable() -> None:
    import httpx
    from prefect import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        # The error's own text quotes the URL, which may hold a password.
        cause = f"cannot be used ({type(error).__name__})"
        if isinstance(error, httpx.HTTPStatusError):
            cause = f"answers {error.response.status_code}"
        raise UserError(
            f"The Prefect server at PREFECT_API_URL {cause}. Check that, and PREFECT_API_AUTH_STRING or "
            "PREFECT_API_KEY; or unset it, and avgaze runs a private server."
        ) from None


def _serve_privately(scheduler: Mapping[str, str]) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    password = f"avgaze:{secrets.token_urlsafe()}"
    os.environ.pop("PREFECT_API_KEY", None)
    os.environ.pop("PREFECT_PROFILE", None)
    os.environ.update(
        {**_PRIVATE, **scheduler},
        PREFECT_HOME=str(_home()),
        PREFECT_API_URL=f"http://127.0.0.1:{listener.getsockname()[1]}/api",
        PREFECT_API_AUTH_STRING=password,
        PREFECT_SERVER_API_AUTH_STRING=password,
    )
    # A proxy that is set for downloads must not get the password.
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [getproxies().get("no"), "127.0.0.1"]))

    import uvicorn
    from prefect.server.api.server import create_app

    # Without the background services, which take a third of a core even when idle.
    app = create_app(ephemeral=not scheduler, webserver_only=not scheduler)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))

    async def serve() -> None:
        await _create_database()
        await server.serve([listener])

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name="prefect-server", daemon=True)
    thread.start()
    while not server.started:
        thread.join(0.02)
        if not thread.is_alive():
            raise UserError("The private Prefect server did not start. Set PREFECT_API_URL to use one of your own.")


def _home() -> Path:
    return user_cache_path("avgaze") / "prefect"


async def _create_database() -> None:
    """Prefect's migrations take five seconds, so the empty database that they make is cached as SQL."""
    import prefect
    from prefect.server.database import provide_database_interface

    database, script = provide_database_interface(), _home() / f"empty-{prefect.__version__}.sql"
    cached = script.exists()
    if not cached:
        await database.create_db()
    async with (await database.engine()).connect() as connection:
        sqlite = (await connection.get_raw_connection()).driver_connection
        assert sqlite
        if cached:
            await sqlite.executescript(f"PRAGMA foreign_keys = OFF;\n{script.read_text()}\nPRAGMA foreign_keys = ON;")
            return
        lines = [line async for line in sqlite.iterdump()]
    with contextlib.suppress(OSError):  # a read-only cache costs only time
        script.parent.mkdir(parents=True, exist_ok=True)
        draft = script.with_suffix(f".{os.getpid()}")
        draft.write_text("\n".join(lines))
        draft.replace(script)
