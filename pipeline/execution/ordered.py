"""The one loop of a build and a relabel: work runs ahead in threads, and results are taken in input order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, Self, TypeVar

from avgaze.pipeline.execution.monitor import Cancelled

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.2
_MOST_FINISHED_FACTOR = 32  # times `most_ahead`


class InOrder(Generic[Item, Result]):
    """Runs `work` on items in threads and yields each with its result, in order, so that timing changes nothing.

    Args:
        most_ahead: How many items may be started and not yet taken.
        interrupt: Makes running work return. It is called when the loop ends, before its threads are joined.
        needs_more: Given the items that are ahead, whether to start another. If it is given, work goes on far past
            `most_ahead` while one slow item would leave threads idle, so results must be small.
        cost: If given, the last items start costliest first, so that no core idles at the end behind a long one.
    """

    def __init__(
        self,
        items: Iterable[Item],
        work: Callable[[Item], Result],
        threads: int,
        most_ahead: int,
        cancelled: threading.Event,
        interrupt: Callable[[], None],
        needs_more: Callable[[list[Item]], bool] | None = None,
        cost: Callable[[Item], float] | None = None,
    ) -> None:
        self._items, self._work, self._most_ahead = iter(items), work, most_ahead
        self._cancelled, self._interrupt, self._needs_more, self._cost = cancelled, interrupt, needs_more, cost
        self._threads, self._thread_count = ThreadPoolExecutor(threads), threads
        self._ahead: deque[tuple[Item, Future[Result]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._interrupt()
        self._threads.shutdown()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Item, Result]:
        self._start_more(self._most_ahead)
        if not self._ahead:
            raise StopIteration
        while not self._cancelled.is_set():
            if wait([self._ahead[0][1]], _POLL_SECONDS).done:
                item, future = self._ahead.popleft()
                return item, future.result()
            if self._needs_more:
                self._go_past_slow_item()
        raise Cancelled

    def finished_ahead(self) -> Iterator[tuple[Item, Result]]:
        """Yield the results that are ready and have not been taken."""
        for item, future in self._ahead:
            if future.done() and not future.exception():
                yield item, future.result()

    def _go_past_slow_item(self) -> None:
        futures = [future for _, future in self._ahead]
        if not any(future.done() and future.exception() for future in futures):  # or the loop is about to end
            room = 2 * self._thread_count - sum(not future.done() for future in futures)
            self._start_more(min(len(futures) + room, self._most_ahead * _MOST_FINISHED_FACTOR))

    def _start_more(self, most_ahead: int) -> None:
        while len(self._ahead) < most_ahead:
            if self._needs_more and not self._needs_more([item for item, _ in self._ahead]):
                return
            try:
                item = next(self._items)
            except StopIteration:
                self._start_costliest_first()
                return
            self._ahead.append((item, self._threads.submit(self._work, item)))

    def _start_costliest_first(self) -> None:
        if cost := self._cost:
            self._cost = None
            waiting = [at for at, (_, future) in enumerate(self._ahead) if future.cancel()]
            for at in sorted(waiting, key=lambda at: -cost(self._ahead[at][0])):
                item = self._ahead[at][0]
                self._ahead[at] = item, self._threads.submit(self._work, item)
