"""A local worker's own side."""

import os
import threading
import time
import traceback
from multiprocessing.connection import Connection

from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.executor import Models
from avgaze.pipeline.sources.clips import ClipError

HEARTBEAT_SECONDS = 0.2


def serve(connection: Connection) -> None:
    """Load the models that the first message names, then answer each job. Messages are (kind, value, traceback)."""
    models, last_heartbeat = None, time.monotonic()

    def heartbeat() -> None:
        nonlocal last_heartbeat
        if time.monotonic() - last_heartbeat > HEARTBEAT_SECONDS:
            last_heartbeat = time.monotonic()
            connection.send(("heartbeat", None, ""))

    while True:
        try:
            first, second = connection.recv()
            if models:
                result = first(second, models, heartbeat)
            else:
                models, result = Models.load(first, second), None
            connection.send(("return", result, ""))
        except (ClipError, UserError) as error:
            connection.send(("raise", error, traceback.format_exc() if error.__cause__ else ""))
        except Exception as error:
            text, trace = f"{type(error).__name__}: {error}", traceback.format_exc()
            failure = ClipError("error", text, trace) if models else UserError(f"A worker could not start. {text}")
            connection.send(("raise", failure, trace))


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(descriptor: int) -> None:
    """Serve the parent at the other end of this socket, until the parent ends."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        serve(Connection(descriptor))
    except ConnectionError:
        os._exit(1)
