"""Stops a run's work on Ctrl-C or SIGTERM, and then passes the signal on. It has no Prefect in it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class StopSignals:
    """While entered, sets `cancelled` on SIGINT or SIGTERM, and remembers the signal.

    A signal also raises KeyboardInterrupt, which ends a wait that does not look at `cancelled`.
    """

    def __init__(self, cancelled: threading.Event) -> None:
        self.cancelled = cancelled
        self.signal: int | None = None
        self._expects_sigterm = False  # as part of a cancel in Prefect, so it is not passed on
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        is_first = not self.cancelled.is_set()
        self.cancelled.set()
        if number == signal.SIGINT or not self._expects_sigterm:
            self.signal = number
        # Lightning puts its own SIGTERM handler before this one, and then stops at the end of a step.
        if number == signal.SIGINT or (is_first and signal.getsignal(number) == self._on_signal):
            raise KeyboardInterrupt


@contextmanager
def stopping_on_signals(cancelled: threading.Event) -> Iterator[None]:
    """Let a signal stop the block's work first, and then the program."""
    signals = StopSignals(cancelled)
    try:
        with signals:
            yield
    finally:
        if signals.signal:
            pass_on(signals.signal)


def pass_on(number: int) -> None:
    """Give a signal that has stopped a run to the rest of the program."""
    if signal.getsignal(number) == signal.SIG_DFL:
        raise SystemExit(128 + number) from None  # dying of the signal would lose the states not yet sent
    signal.raise_signal(number)
