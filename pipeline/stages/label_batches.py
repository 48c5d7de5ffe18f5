"""Feeding the labelling processes, in batches that span videos."""

import threading
from collections import deque
from concurrent.futures import Future

from avgaze.pipeline.execution.executor import Executor
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stages.label import Extracted, Labelled, empty_labelled, label

FULL_BATCH_CHUNKS = 128

_Request = tuple[Extracted, Future[Labelled]]


class LabelBatcher:
    """Collects what has been extracted while every device is busy, and sends it to the next free one as one job."""

    def __init__(self, executor: Executor, monitor: Monitor) -> None:
        self._executor, self._monitor = executor, monitor
        self._free_devices = threading.Semaphore(len(executor.label_devices))
        self._waiting: deque[_Request] = deque()
        self._lock = threading.Lock()

    def label(self, extracted: Extracted) -> Labelled:
        """Label one piece's chunks, together with those of other threads. Blocks."""
        if not extracted.chunks:
            return empty_labelled(extracted)
        result = Future[Labelled]()
        self._waiting.append((extracted, result))
        while not (result.running() or result.done()):
            with self._free_devices:  # whoever gets a device sends the oldest pieces, its own or not
                if batch := self._take_batch():
                    self._run(batch)
        return result.result()

    def _take_batch(self) -> list[_Request]:
        batch: list[_Request] = []
        with self._lock:
            while self._waiting and sum(len(extracted.chunks) for extracted, _ in batch) < FULL_BATCH_CHUNKS:
                batch.append(self._waiting.popleft())
                batch[-1][1].set_running_or_notify_cancel()
        return batch

    def _run(self, batch: list[_Request]) -> None:
        pieces = [extracted for extracted, _ in batch]
        videos = list(dict.fromkeys(piece.chunks[0].video_id for piece in pieces))
        more = f" and {len(videos) - 1} more" * (len(videos) > 1)
        name = f"label {sum(len(piece.chunks) for piece in pieces)} chunks of {videos[0]}{more}"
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
