"""Runs a flow for a command: on the user's Prefect server if there is one, and otherwise with no server."""

import os
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from avgaze.flows.cli import console
from avgaze.flows.cli.progress import progress_bar
from avgaze.labelers.errors import UserError

if TYPE_CHECKING:
    from avgaze.flows.pipeline_flow import PipelineFlow

R = TypeVar("R")


def run_flow(flow: "PipelineFlow[R]", *args: Any, title: str | None = None) -> R:
    """Run the flow and return its result. With a `title`, show its progress."""
    from avgaze.pipeline.execution.monitor import Monitor

    monitor, record = Monitor(), has_server()
    try:
        with progress_bar(title, monitor) if title else nullcontext():
            return flow.run_monitored(monitor, args, {}, record)
    except (KeyboardInterrupt, SystemExit):
        console.err.print("Stopped. Finished work is kept: run the same command to go on.")
        raise


def quieten_prefect() -> None:
    """Keep Prefect's own log off the terminal. Call this before Prefect is imported."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def has_server() -> bool:
    """Return whether the environment or a Prefect profile names a server. Raises UserError if that cannot be used."""
    import httpx
    from prefect import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

    if not get_current_settings().api.url:
        return False
    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        # The error's own text quotes the URL, which may hold a password.
        cause = f"cannot be used ({type(error).__name__})"
        if isinstance(error, httpx.HTTPStatusError):
            cause = f"answers {error.response.status_code}"
        raise UserError(
            f"The Prefect server that PREFECT_API_URL or your profile names {cause}. Check `prefect config view`, "
            "and NO_PROXY if you use a proxy. To run with no server, set PREFECT_API_URL to nothing."
        ) from None
    return True
