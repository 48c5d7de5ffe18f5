"""Stops a flow's work on Ctrl-C, on SIGTERM, or when its run is cancelled in Prefect."""

import contextvars
import logging
import signal
import threading
from typing import Any, Self
from uuid import UUID

import httpx
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException

from avgaze.flows.outage import few_retries, is_outage
from avgaze.flows.signals import StopSignals

logger = logging.getLogger(__name__)

_POLL_SECONDS = 3.0


class Cancellation(StopSignals):
    """While entered, sets `cancelled` on a signal, and also when the run is cancelled in Prefect.

    Prefect itself stops only a deployment's runs, so a thread watches the state of this run and of those that it is a
    subflow of. `server_away` is set while that thread gets no answer.
    """

    def __init__(self, cancelled: threading.Event, run: FlowRunContext | None, interrupt: bool) -> None:
        """With `interrupt`, a cancel in Prefect acts as SIGTERM does. That is for work that ignores `cancelled`."""
        super().__init__(cancelled)
        self._run, self._interrupt = run, interrupt
        self.server_away = threading.Event()
        self._ended, self._ending = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        super().__enter__()
        if self._run:
            threading.Thread(target=contextvars.copy_context().run, args=(self._watch,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._ending:
            self._ended.set()
        super().__exit__()

    def is_requested(self) -> bool:
        """Return whether the run should end as cancelled. Asks Prefect once more."""
        return self.cancelled.is_set() or self.is_cancelled_in_prefect()

    def _watch(self) -> None:
        while not self._ended.wait(_POLL_SECONDS):
            if self.is_cancelled_in_prefect():
                with self._ending:
                    self._expects_sigterm = True
                    if self._interrupt and signal.SIGTERM in self._previous_handlers and not self._ended.is_set():
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                    else:
                        self.cancelled.set()
                return

    def is_cancelled_in_prefect(self) -> bool:
        """Ask the server whether this run, or a flow that called it, is cancelled or being cancelled."""
        if not (self._run and self._run.flow_run):
            return False
        try:
            with few_retries():
                is_cancelled = _is_cancelled(self._run.client, self._run.flow_run.id)
        # RuntimeError: the run has ended, and closed its client.
        except (httpx.HTTPError, PrefectException, RuntimeError) as error:
            if is_outage(error) and not self.server_away.is_set():
                self.server_away.set()
                logger.warning("The Prefect server does not answer. The work goes on, unrecorded until it does.")
            return False
        if self.server_away.is_set():
            self.server_away.clear()
            logger.info("The Prefect server answers again.")
        return is_cancelled


def _is_cancelled(client: Any, flow_run_id: UUID) -> bool:
    run = client.read_flow_run(flow_run_id)
    if run.state and (run.state.is_cancelling() or run.state.is_cancelled()):
        return True
    parent = run.parent_task_run_id and client.read_task_run(run.parent_task_run_id)
    return bool(parent and parent.flow_run_id) and _is_cancelled(client, parent.flow_run_id)
