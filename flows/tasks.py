"""Records a run in Prefect: each unit of the pipeline's work as a task, and avgaze's `logging` records as its log."""

import contextvars
import functools
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import TypeVar
from uuid import UUID

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler
from prefect.settings import get_current_settings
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

_logger = logging.getLogger("avgaze")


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


@contextmanager
def logging_to_run(flow_run_id: UUID) -> Iterator[None]:
    """Send records to this flow run, or to its task run if one is at work. Leaves the logger as it found it."""
    if "avgaze" in (get_current_settings().logging.extra_loggers or ()):  # Prefect does this itself then
        yield
        return
    handler, had_level = _RunHandler(flow_run_id), _logger.level != logging.NOTSET
    if not had_level:
        _logger.setLevel(handler.level)
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        if not had_level:
            _logger.setLevel(logging.NOTSET)


class _RunHandler(APILogHandler):
    def __init__(self, flow_run_id: UUID) -> None:
        super().__init__(get_current_settings().logging.level)
        self._flow_run_id = flow_run_id

    def emit(self, record: logging.LogRecord) -> None:
        flow, task = FlowRunContext.get(), TaskRunContext.get()
        if flow and flow.flow_run:
            is_ours = flow.flow_run.id == self._flow_run_id
        else:  # one of the pipeline's threads, between tasks: the newest run is its likeliest owner
            is_ours = [self] == [other for other in _logger.handlers if isinstance(other, _RunHandler)][-1:]
        if is_ours:
            task_run_id = task.task_run.id if task and task.task_run.flow_run_id == self._flow_run_id else None
            ids = {"flow_run_id": self._flow_run_id, "task_run_id": task_run_id}
            super().emit(logging.makeLogRecord(record.__dict__ | ids))

    def format(self, record: logging.LogRecord) -> str:
        return sanitize(super().format(record))
