"""The Prefect API for `avgaze schedule`: the user's own, or a private one that also runs Prefect's scheduler."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from avgaze.flows import prefect_api
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import short_digest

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


@contextmanager
def scheduling_api(corpus: Path) -> Iterator[None]:
    """Enter before Prefect is imported. A private server starts empty, so it owes no runs from the time it was down."""
    folder = user_cache_path("avgaze") / "schedules" / short_digest(str(corpus))
    lock = FileLock(folder.with_suffix(".lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another `avgaze schedule` on this machine serves {corpus}. Stop that one first.") from None
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        settings = {f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED_SERVICES}
        settings["PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED"] = "true"
        # A file, since a database in memory ends with the first connection that breaks.
        settings["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{folder / 'prefect.db'}"
        prefect_api.connect(scheduler=settings)
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
