"""Feeding the labelling processes, in batches that span videos."""

import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future

from avgaze.pipeline.execution.executor import Executor
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stages.label import GPU_BATCH_CHUNKS, Extracted, Labelled, empty_labelled, label

_Request = tuple[Extracted, Future[Labelled]]


class LabelBatcher:
    """Collects what has been extracted while every device is busy, and sends it to a labelling process as one job.

    A short job is padded more than a full one, so it is sent only while there are fewer jobs than devices.
    """

    def __init__(self, executor: Executor, monitor: Monitor) -> None:
        self._executor, self._monitor = executor, monitor
        self._processes = len(executor.label_devices)
        self._devices = self._processes // executor.processes_per_device
        self._waiting: deque[_Request] = deque()
        self._running = 0
        self._change = threading.Condition()

    @property
    def waiting_chunks(self) -> int:
        """How many chunks have not been sent yet."""
        with self._change:
            return _chunks_in(self._waiting)

    def label(self, extracted: Extracted) -> Labelled:
        """Label one piece's chunks, together with those of other threads. Blocks."""
        if not extracted.chunks:
            return empty_labelled(extracted)
        result = Future[Labelled]()
        with self._change:
            self._waiting.append((extracted, result))
        while batch := self._take_batch(result):  # whoever gets a process sends the oldest pieces, its own or not
            try:
                self._run(batch)
            finally:
                with self._change:
                    self._running -= 1
                    self._change.notify_all()
        return result.result()

    def _take_batch(self, own: Future[Labelled]) -> list[_Request]:
        """Wait until a batch is due. Returns none once the caller's own piece has been sent."""
        batch: list[_Request] = []
        with self._change:
            self._change.wait_for(lambda: own.running() or own.done() or self._is_due())
            if not (own.running() or own.done()):
                while self._waiting and _chunks_in(batch) < GPU_BATCH_CHUNKS:
                    batch.append(self._waiting.popleft())
                    batch[-1][1].set_running_or_notify_cancel()
                self._running += 1
                self._change.notify_all()
        return batch

    def _is_due(self) -> bool:
        return self._running < (self._processes if self.waiting_chunks >= GPU_BATCH_CHUNKS else self._devices)

    def _run(self, batch: list[_Request]) -> None:
        pieces = [extracted for extracted, _ in batch]
        videos = list(dict.fromkeys(piece.chunks[0].video_id for piece in pieces))
        more = f" and {len(videos) - 1} more" * (len(videos) > 1)
        name = f"label {_chunks_in(batch)} chunks of {videos[0]}{more}"
        try:
            results = self._monitor.run_task(name, lambda: self._executor.run_labelers(label, pieces))
        except BaseException as error:
            for request in batch:
                if isinstance(error, ClipError) and len(batch) > 1:
                    self._run([request])  # alone, so that no clip's outcome depends on its neighbours in a batch
                else:
                    request[1].set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)


def _chunks_in(requests: Iterable[_Request]) -> int:
    return sum(len(extracted.chunks) for extracted, _ in requests)
