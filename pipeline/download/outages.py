"""Telling a video that is gone from a host that is down, which gives the same 404 for every video."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

logger = logging.getLogger(__name__)

_WORKING_VIDEOS = 2  # one may itself have been removed since
_EARLY_MISSES = 4  # fewer in a row are common among videos that are gone


class OutageCheck:
    """Checks a host's refusals by asking it again for videos that have worked. It is thread-safe.

    Times are those of `time.monotonic`. `is_offered` asks the host for one video.
    """

    def __init__(self, is_offered: Callable[[str], bool], host_proven: bool) -> None:
        self._is_offered, self._host_proven = is_offered, host_proven
        self._lock, self._asking = threading.Lock(), threading.Lock()
        self._working: deque[str] = deque(maxlen=_WORKING_VIDEOS)
        self._early_misses: list[str] = []  # before any video had worked
        self._up_at = self._down_at = float("-inf")  # when the last request of each kind went out
        self._up_since = float("-inf")  # the end of the last outage
        self.trusts_early_answers = True

    def remember(self, video_id: str) -> None:
        """Note a video that has worked."""
        with self._lock:
            if video_id not in self._working:
                self._working.append(video_id)

    def worked(self, video_id: str, asked_at: float) -> None:
        """Note a download that worked. The first one tests whether the run began during an outage."""
        self.remember(video_id)
        with self._lock:
            self._note_up(asked_at)
            early, self._early_misses, self._host_proven = self._early_misses, [], True
            if len(early) < _EARLY_MISSES:
                return
            self.trusts_early_answers = False
        if any(map(self._is_offered, early[:_EARLY_MISSES])):
            logger.warning("The host was down when the run began. Run it again for the videos that it then lacked.")
            with self._lock:
                self._up_since = time.monotonic()
        else:
            self.trusts_early_answers = True

    def confirms(self, video_id: str, asked_at: float) -> bool:
        """Tell whether the host was up when it refused this video, or has yet to give any that could show that."""
        refused_at = time.monotonic()
        with self._lock:
            if not (self._host_proven or self._working):
                self._early_misses.append(video_id)
                return True
        with self._asking:  # one answer serves every thread that waits here
            if max(self._up_at, self._down_at) < refused_at:
                self.host_answers()
            return self._up_at >= refused_at and asked_at >= max(self._up_since, self._down_at)

    def host_answers(self) -> bool:
        """Ask for videos that have worked, newest first, and tell whether the host offers one."""
        with self._lock:
            working = list(reversed(self._working))
        asked_at = time.monotonic()
        is_up = any(map(self._is_offered, working))
        with self._lock:
            if is_up:
                self._note_up(asked_at)
            elif working:
                if self._down_at <= self._up_at:
                    logger.warning("The host refuses videos that worked before, so what it refuses stays open.")
                self._down_at = asked_at
        return is_up

    def _note_up(self, asked_at: float) -> None:
        if self._up_at < self._down_at < asked_at:
            self._up_since = time.monotonic()
        self._up_at = max(self._up_at, asked_at)
