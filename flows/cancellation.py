"""Stops a flow's work on Ctrl-C, on SIGTERM, or when its run is cancelled in Prefect."""

import contextvars
import logging
import signal
import threading
from types import FrameType
from typing import Any, Self
from uuid import UUID

import httpx
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException

from avgaze.flows.outage import few_retries, is_outage

logger = logging.getLogger(__name__)

_POLL_SECONDS = 3.0


class Cancellation:
    """While entered, sets `cancelled` as soon as the run should stop, and remembers the signal if one was the cause.

    A signal also raises KeyboardInterrupt, which ends a wait that does not look at `cancelled`. Prefect itself stops
    only a deployment's runs, so a thread watches the state of this run and of those that it is a subflow of.
    `server_away` is set while that thread gets no answer.
    """

    def __init__(self, cancelled: threading.Event, run: FlowRunContext | None, interrupt: bool) -> None:
        """With `interrupt`, a cancel in Prefect acts as SIGTERM does. That is for work that ignores `cancelled`."""
        self.cancelled, self._run, self._interrupt = cancelled, run, interrupt
        self.signal: int | None = None
        self.server_away = threading.Event()
        self._in_prefect = False
        self._previous_handlers: dict[int, Any] = {}
        self._ended, self._ending = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[number] = signal.signal(number, self._on_signal)
        if self._run:
            threading.Thread(target=contextvars.copy_context().run, args=(self._watch,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._ending:
            self._ended.set()
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def is_requested(self) -> bool:
        """Return whether the run should end as cancelled. Asks Prefect once more."""
        return self.cancelled.is_set() or self.is_cancelled_in_prefect()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        is_first = not self.cancelled.is_set()
        self.cancelled.set()
        if number == signal.SIGINT or not self._in_prefect:
            self.signal = number
        # Lightning puts its own SIGTERM handler before this one, and then stops at the end of a step.
        if number == signal.SIGINT or (is_first and signal.getsignal(number) == self._on_signal):
            raise KeyboardInterrupt

    def _watch(self) -> None:
        while not self._ended.wait(_POLL_SECONDS):
            if self.is_cancelled_in_prefect():
                with self._ending:
                    self._in_prefect = True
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
