"""Noticing that the Prefect server has gone away, so that no work waits for it."""

import threading
import time
from contextlib import AbstractContextManager

import httpx
from prefect import get_client
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

_RESTART_SECONDS = 30


def few_retries(count: int = 1) -> AbstractContextManager[object]:
    """Make this thread's requests to Prefect give up early. By default each is tried for a minute."""
    return temporary_settings({PREFECT_CLIENT_MAX_RETRIES: count})


def is_outage(error: Exception) -> bool:
    """Tell a server that is down, or a proxy that says so, from one that refused a request."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (502, 503, 504)
    return isinstance(error, httpx.TransportError)


def server_is_away() -> bool:
    """Ask the server whether it is there."""
    try:
        with few_retries(), get_client(sync_client=True) as client:
            client.hello()
    except httpx.HTTPError as error:
        return is_outage(error)
    return False


def wait_for_server(cancelled: threading.Event) -> None:
    """Wait until the server answers, but no longer than a restart takes."""
    deadline = time.monotonic() + _RESTART_SECONDS
    while not cancelled.is_set() and server_is_away() and time.monotonic() < deadline:
        time.sleep(1)
