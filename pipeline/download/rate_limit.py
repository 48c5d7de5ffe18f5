"""Limiting the rate of requests to a host."""

import threading
import time
from collections.abc import Callable

from avgaze.pipeline.download.call import Closed

FIRST_PAUSE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 1800.0


class RateLimiter:
    """Spaces out the requests of all threads, and backs off when the host throttles them."""

    def __init__(self, gap_seconds: float, closed: threading.Event, clock: Callable[[], float] = time.monotonic):
        self._gap_seconds = gap_seconds
        self._closed = closed
        self._clock = clock
        self._lock = threading.Lock()
        self._next_at = self._paused_at = float("-inf")
        self._pause_seconds = 0.0
        self._throttled_since: float | None = None

    def wait_turn(self) -> float:
        """Sleep until a request may go out, and return that time."""
        while not self._closed.is_set():
            with self._lock:
                now = self._clock()
                wait_seconds = self._next_at - now
                if wait_seconds <= 0:
                    self._next_at = now + self._gap_seconds
                    return now
            self._closed.wait(wait_seconds)
        raise Closed

    def throttled(self, asked_at: float) -> float | None:
        """Pause all threads for twice as long as last time, and return the seconds.

        Returns None, and adds no pause, if the request was already out when the last pause began.
        """
        with self._lock:
            if asked_at < self._paused_at:
                return None
            self._paused_at = self._clock()
            if self._throttled_since is None:
                self._throttled_since = self._paused_at
            self._pause_seconds = min(max(2 * self._pause_seconds, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            self._next_at = max(self._next_at, self._paused_at + self._pause_seconds)
            return self._pause_seconds

    def served(self, asked_at: float) -> None:
        """Record that a request was served. That ends the back-off, unless it went out before the last pause."""
        with self._lock:
            if asked_at >= self._paused_at:
                self._pause_seconds, self._throttled_since = 0.0, None

    @property
    def throttled_seconds(self) -> float:
        """How long the host has served nothing since it began to throttle."""
        with self._lock:
            return 0.0 if self._throttled_since is None else self._clock() - self._throttled_since
