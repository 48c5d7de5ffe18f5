"""Reporting a build's progress to its monitor."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator

from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.stages.tasks import VideoTask


class Progress:
    """Counts chunks as they are labelled, since selection comes in input order and can be much later. Thread-safe."""

    def __init__(self, monitor: Monitor, chunks_wanted: int | None) -> None:
        self._monitor, self._wanted, self._lock = monitor, chunks_wanted, threading.Lock()
        self._share_done = self._share_idle = 0.0
        self._selected, self._waiting = 0, Counter[int]()  # the latter by id() of the task

    def without_idle(self, tasks: Iterable[VideoTask]) -> Iterator[VideoTask]:
        """Pass on the tasks that have work or an outcome. The share of those without work does not count."""
        for task in tasks:
            self._share_idle += 0 if task.clips else task.share
            if task.clips or task.verdicts:
                yield task

    def advance(self, task: VideoTask, share: float, chunks: int = 0) -> None:
        """Count this share of all inputs as done, with the stable chunks that it gave."""
        with self._lock:
            self._share_done += share
            self._waiting[id(task)] = min(self._waiting[id(task)] + chunks, task.quota or 1 << 62)
            self._publish()

    def selected(self, task: VideoTask, chunks_added: int) -> None:
        """Replace the task's estimate with the number of chunks that the run has now taken."""
        with self._lock:
            self._waiting.pop(id(task), None)
            self._selected = chunks_added
            self._publish()

    def _publish(self) -> None:
        chunks, share = self._selected + self._waiting.total(), self._share_done / max(1 - self._share_idle, 1e-9)
        if self._wanted and self._wanted > 0:  # the run ends with its inputs or its target, whichever comes first
            chunks = min(chunks, self._wanted)
            share = max(share, chunks / self._wanted)
        self._monitor.share_done, self._monitor.chunks_done = min(share, 1.0), chunks
