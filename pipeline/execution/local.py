"""Worker processes that hold the labelers. A crash or a hang costs one job, and no worker outlives its parent."""

import itertools
import multiprocessing
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.clips import ClipError

if TYPE_CHECKING:  # a worker limits its threads before it imports numpy
    from avgaze.labelers.roles import Labelers
    from avgaze.labelers.serving import LabelerAccess

Job = TypeVar("Job")
Result = TypeVar("Result")
Heartbeat = Callable[[], None]

_START_SECONDS = 600
_HEARTBEAT_SECONDS = 0.2


class Stopped(Exception):
    """The workers were closed while a job ran."""


class Pool(Protocol):
    count: int

    def run(self, function: Callable[[Job, "Labelers", Heartbeat], Result], job: Job) -> Result:
        """Call a module-level function in a worker. It calls `beat` to show that it is not hung. Thread-safe."""

    def close(self) -> None:
        """Make every `run`, now and later, raise Stopped."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Processes start when they are first needed."""

    def __init__(self, count: int, access: "LabelerAccess", stall_seconds: float) -> None:
        self.count = count
        self._access, self._stall_seconds = access, stall_seconds
        self._closed = threading.Event()
        self._started: dict[int, _Worker] = {}
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()
        for index in reversed(range(count)):
            self._idle.put(index)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        for worker in list(self._started.values()):
            worker.process.kill()

    def run(self, function: Callable[[Job, "Labelers", Heartbeat], Result], job: Job) -> Result:
        index = self._idle.get()
        try:
            try:
                return self._run_in(index, function, job)
            except ClipError as error:
                if error.outcome != "crashed":
                    raise
            # The first crash may not be the job's doing: the system kills processes when memory is short.
            return self._run_in(index, function, job)
        finally:
            self._idle.put(index)

    def _run_in(self, index: int, function: Callable[..., Any], job: object) -> Any:
        if self._closed.is_set():
            raise Stopped
        try:
            if index not in self._started:
                self._start(index)
            return self._started[index].ask((function, job), self._stall_seconds)
        except (EOFError, ConnectionError, TimeoutError) as error:
            code = self._end(index)
            if isinstance(error, TimeoutError):
                raise ClipError("hung", f"no progress for {self._stall_seconds:g} s") from None
            raise ClipError("crashed", f"its worker ended with code {code}") from None

    def _start(self, index: int) -> None:
        """A worker that cannot load the labelers is no job's fault, so it stops them all."""
        for _ in range(2):
            self._started[index] = _Worker(self._closed)
            try:
                self._started[index].ask((self._access, index), _START_SECONDS)
                return
            except UserError:
                self._end(index)
                raise
            except (EOFError, ConnectionError, TimeoutError):
                code = self._end(index)
        raise UserError(
            f"A worker ended twice as it loaded the labelers, with code {code}. If memory is short, lower --workers."
        )

    def _end(self, index: int) -> int | None:
        """The worker's exit code. Raises Stopped if `close` is what ended it."""
        process = self._started.pop(index).process
        process.kill()
        process.join(5)
        if self._closed.is_set():
            raise Stopped from None
        return process.exitcode


class _Worker:
    def __init__(self, closed: threading.Event) -> None:
        context = multiprocessing.get_context("spawn")
        self._closed = closed
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        # Ctrl-C reaches the whole process group. Blocked from birth, it cannot break into a worker's imports.
        resource_tracker.ensure_running()  # its own start would unblock the signal
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()

    def ask(self, message: object, stall_seconds: float) -> Any:
        self._pipe.send(message)
        # Counting polls, not reading the clock, so that time spent suspended is no hang.
        quiet_polls = 0
        while quiet_polls * _HEARTBEAT_SECONDS <= stall_seconds and not self._closed.is_set():
            quiet_polls += 1
            if self._pipe.poll(_HEARTBEAT_SECONDS):
                quiet_polls, (kind, value) = 0, self._pipe.recv()
                if kind == "raise":
                    raise value
                if kind == "return":
                    return value
        raise TimeoutError


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    last_heartbeat = time.monotonic()

    def heartbeat() -> None:
        nonlocal last_heartbeat
        if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS:
            last_heartbeat = time.monotonic()
            pipe.send(("beat", None))

    labelers = None
    for turn in itertools.count():
        try:
            first, second = pipe.recv()
            if turn:
                answer = first(second, labelers, heartbeat)
            else:
                labelers, answer = first.connect(second, heartbeat), None
            pipe.send(("return", answer))
        except (EOFError, BrokenPipeError):
            return
        except (ClipError, UserError) as error:
            pipe.send(("raise", error))
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            pipe.send(("raise", ClipError("error", text) if turn else UserError(f"A worker could not start. {text}")))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
