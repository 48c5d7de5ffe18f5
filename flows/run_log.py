"""Sends avgaze's `logging` records to the log of the Prefect run that they belong to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler
from prefect.settings import get_current_settings

from avgaze.flows.redaction import sanitize

_logger = logging.getLogger("avgaze")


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
