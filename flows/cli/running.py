"""Runs a flow for a command, with a progress bar: on the user's Prefect server if there is one, or else with none."""

import logging
import os
import threading
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from avgaze.flows.cli import console
from avgaze.flows.cli.console import err
from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.monitor import Monitor

if TYPE_CHECKING:
    from avgaze.flows.pipeline_flow import PipelineFlow

R = TypeVar("R")

_LAST_WORDS_SECONDS = 3

_LOG_EVERY_SECONDS = 30


def run_flow(flow: "PipelineFlow[R]", *args: Any, title: str | None = None) -> R:
    """Run the flow and return its result. With a `title`, show its progress."""
    with watched(title, record := has_server()) as monitor:
        return flow.run_monitored(monitor, args, {}, record)


@contextmanager
def watched(title: str | None, record: bool = False) -> Iterator[Monitor]:
    """Give a run its monitor, show its progress if it has a `title`, and tell the user if it is stopped."""
    monitor = Monitor()
    try:
        with progress_bar(title, monitor) if title else nullcontext():
            yield monitor
    except (KeyboardInterrupt, SystemExit, UserError) as error:
        if not isinstance(error, UserError):
            console.err.print("Stopped. Finished work is kept: run the same command to go on.")
        if record:
            _exit_soon_if_server_is_away(error)
        raise


def _exit_soon_if_server_is_away(error: BaseException) -> None:
    """Prefect holds up the exit until it has tried to send each queued event, which takes seconds for each."""
    from avgaze.flows.outage import server_is_away

    if server_is_away():
        code = error.code if isinstance(error, SystemExit) else 130 if isinstance(error, KeyboardInterrupt) else 1
        timer = threading.Timer(_LAST_WORDS_SECONDS, os._exit, [code if isinstance(code, int) else 1])
        timer.daemon = True
        timer.start()


def quieten_prefect() -> None:
    """Keep Prefect's own log off the terminal. Call this before Prefect is imported."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # or it prints a line for each batch of records that the server did not take


def has_server() -> bool:
    """Return whether the environment or a Prefect profile names a server. Raises UserError if that cannot be used."""
    if not _may_have_server():
        return False
    import httpx
    from prefect import get_client
    from prefect.settings import get_current_settings

    from avgaze.flows.outage import few_retries

    if not get_current_settings().api.url:
        return False
    try:
        with few_retries(), get_client(sync_client=True) as client:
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


def _may_have_server() -> bool:
    """Tell whether any of the places from which Prefect reads its settings is in use.

    Asking Prefect itself takes longer than all the rest of a build that has nothing to do.
    """
    if os.environ.get("PREFECT_API_URL") == "":
        return False
    if any(name.upper().startswith(("PREFECT_API", "PREFECT_PROFILE")) for name in os.environ):
        return True
    try:
        home, project = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser(), Path("pyproject.toml")
        if any(path.exists() for path in (home / "profiles.toml", Path("prefect.toml"), Path(".env"))):
            return True
        return project.exists() and "prefect" in tomllib.loads(project.read_text("utf-8")).get("tool", {})
    except (OSError, RuntimeError, ValueError):
        return True


@contextmanager
def progress_bar(title: str, monitor: Monitor) -> Iterator[None]:
    """Show the monitor's progress in a bar. Where there is no terminal, print a line now and then."""
    began, ended = time.monotonic(), threading.Event()
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal, auto_refresh=False) as bar:
        line = bar.add_task("starting", total=1)

        def follow() -> None:
            while not ended.wait(0.5 if err.is_terminal else _LOG_EVERY_SECONDS):
                share, chunks, seconds = monitor.share_done, monitor.chunks_done, time.monotonic() - began
                left = timedelta(seconds=round(seconds * (1 - share) / max(share, 1e-6)))
                rate = f"{chunks:,} chunks, {chunks / seconds:.1f} a second, " if chunks else ""
                text = f"{rate}{left} left" if share > 1e-6 else f"{rate}starting"
                bar.update(line, completed=share, description=text, refresh=True)
                if not err.is_terminal:
                    err.print(f"{title}: {share:.0%}, {text}")

        (follower := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            follower.join()
