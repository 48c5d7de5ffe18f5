"""Runs each unit of the pipeline's work as a Prefect task."""

import contextvars
import functools
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TypeVar

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled as CancelledState
from prefect.states import Failed

from avgaze.flows.redaction import sanitize
from avgaze.labelers.errors import UserError
from avgaze.pipeline.download.call import Closed
from avgaze.pipeline.execution.executor import Stopped
from avgaze.pipeline.execution.monitor import Cancelled
from avgaze.pipeline.sources.clips import ClipError

T = TypeVar("T")

_STOPS = (Stopped, Closed, Cancelled, CancelledError, KeyboardInterrupt)


class PrefectTasks:
    """A `Monitor.run_task` that makes task runs of the flow run in which it was made, from any thread.

    Results and errors go straight to the caller. Prefect sees neither, as they may be large or quote a secret.
    """

    def __init__(self, server_away: threading.Event) -> None:
        self._context, self._server_away = contextvars.copy_context(), server_away

    def __call__(self, name: str, work: Callable[[], T]) -> T:
        if self._server_away.is_set():  # Prefect would queue the task's events, and spend seconds failing on each
            return work()
        outcome: Future[T] = Future()

        def attempt() -> State[None] | None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
                is_stop = isinstance(error, _STOPS)
                return CancelledState(message="Stopped before its end.") if is_stop else failed(name, error)
            return None

        stage = name.partition(" ")[0]
        self._context.copy().run(_task_for(stage), sanitize(name), attempt, return_state=True)
        return outcome.result(timeout=0)


def failed(name: str, error: BaseException, data: object = None) -> State[None]:
    """Log the error in the current run, with a traceback if it is a bug or a worker's, and return a Failed state."""
    is_expected = isinstance(error, UserError | ClipError | OSError)
    message = sanitize(str(error) if is_expected else f"{type(error).__name__}: {error}")
    details = getattr(error, "traceback", None) or ("" if is_expected else "".join(traceback.format_exception(error)))
    get_run_logger().error("%s", sanitize(f"{name} failed: {message}\n{details}").strip())
    return Failed(message=message, data=data)


@functools.cache
def _task_for(stage: str) -> Callable[..., object]:
    # Resuming and retrying are the pipeline's job, so there is nothing for Prefect to cache, keep or repeat.
    @task(name=stage, task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False, retries=0)
    def run(name: str, attempt: Callable[[], State[None] | None]) -> State[None] | None:
        return attempt()

    return run
