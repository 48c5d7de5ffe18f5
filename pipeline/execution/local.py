"""The executor on this machine: worker processes, and one labelling process a device.

A crash or a hang costs one job, and no process outlives its parent.
"""

import logging
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import loky

from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution import worker
from avgaze.pipeline.execution.executor import LABELLING_STALL_SECONDS, WORKER, Stopped, WorkerSetup
from avgaze.pipeline.sources.clips import ClipError

logger = logging.getLogger(__name__)

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {worker.__name__} import main; main(int(sys.argv[1]))"
_START_SECONDS = 600
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity and a container's quota."""
    return loky.cpu_count()


@contextmanager
def local_executor(setup: WorkerSetup) -> Iterator["LocalExecutor"]:
    """Open the executor. Labelling processes start at once, so wrong weights are refused before any work."""
    from avgaze.labelers.loading import label_devices

    with closing(LocalExecutor(setup, label_devices(setup.choice, setup.device))) as executor:
        if executor.label_devices:
            executor.start_labelers()
            logger.info("The labelers run on %s.", ", ".join(executor.label_devices))
        yield executor


class LocalExecutor:
    """An Executor whose workers start when they are first needed."""

    def __init__(self, setup: WorkerSetup, label_devices: Sequence[str] = ()) -> None:
        self.workers, self.label_devices = setup.workers or usable_cores(), list(label_devices)
        self._closed = threading.Event()
        self._workers = _Pool(setup, [WORKER] * self.workers, setup.stall_seconds, self._closed)
        patience = max(setup.stall_seconds, LABELLING_STALL_SECONDS)
        self._labelers = _Pool(setup, label_devices, patience, self._closed) if label_devices else self._workers

    def start_labelers(self) -> None:
        """Start all labelling processes, and wait until they have loaded their models."""
        with ThreadPoolExecutor(len(self.label_devices)) as threads:
            try:
                list(threads.map(_Process.start, self._labelers.processes))
            except BaseException:
                self.close()
                raise

    def run(self, function: Callable[..., Any], job: object) -> Any:
        return self._workers.run(function, job)

    def run_labelers(self, function: Callable[..., Any], job: object) -> Any:
        return self._labelers.run(function, job)

    def close(self) -> None:
        self._closed.set()
        for process in {*self._workers.processes, *self._labelers.processes}:
            process.kill()


class _Pool:
    def __init__(self, setup: WorkerSetup, roles: Sequence[str], stall_seconds: float, closed: threading.Event) -> None:
        self.processes = [_Process(setup, role, stall_seconds, closed) for role in roles]
        self._idle: queue.LifoQueue[_Process] = queue.LifoQueue()
        for process in self.processes:
            self._idle.put(process)

    def run(self, function: Callable[..., Any], job: object) -> Any:
        process = self._idle.get()
        try:
            try:
                return process.run(function, job)
            except ClipError as error:
                if error.outcome != "crashed":
                    raise
            # The first crash may not be the job's doing: the system kills processes when memory is short.
            return process.run(function, job)
        finally:
            self._idle.put(process)


class _Process:
    """One process, which is started again after a crash or a hang."""

    def __init__(self, setup: WorkerSetup, role: str, stall_seconds: float, closed: threading.Event) -> None:
        self._setup, self._role, self._stall_seconds, self._closed = setup, role, stall_seconds, closed
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run(self, function: Callable[..., Any], job: object) -> Any:
        if not self._running:
            self.start()
        try:
            return self._ask((function, job), self._stall_seconds)
        except TimeoutError:
            self._end()
            raise ClipError("hung", f"no progress for {self._stall_seconds:g} s") from None
        except (EOFError, ConnectionError):
            raise ClipError("crashed", f"its worker ended with code {self._end()}") from None

    def start(self) -> None:
        """Start the process and load its models. If that fails no job is to blame, so it raises UserError."""
        for _ in range(2):
            self._spawn()
            try:
                return self._ask((self._setup, self._role), _START_SECONDS)
            except UserError:
                self._end()
                raise
            except (EOFError, ConnectionError, TimeoutError):
                code = self._end()
        raise UserError(
            f"A worker ended twice as it loaded the labelers, with code {code}. If memory is short, lower --workers."
        )

    def kill(self) -> None:
        if running := self._running:
            running[0].kill()
            running[0].wait()

    def _spawn(self) -> None:
        if self._closed.is_set():
            raise Stopped
        # Not multiprocessing, which would run the caller's script again in every worker.
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,  # it closes however this process ends, and the worker then ends too
                pass_fds=[theirs.fileno()],
                env=os.environ | (_ONE_THREAD if self._role == WORKER else {}),
                start_new_session=True,  # the parent decides what Ctrl-C ends
            )
        self._running = process, Connection(ours.detach())

    def _ask(self, message: object, stall_seconds: float) -> Any:
        assert self._running
        connection = self._running[1]
        connection.send(message)
        # Counting polls, not reading the clock, so that time spent suspended is no hang.
        quiet_polls = 0
        while quiet_polls * worker.HEARTBEAT_SECONDS <= stall_seconds and not self._closed.is_set():
            quiet_polls += 1
            if connection.poll(worker.HEARTBEAT_SECONDS):
                quiet_polls, (kind, value, trace) = 0, connection.recv()
                if trace:
                    logger.debug("A worker failed:\n%s", trace)
                if kind == "raise":
                    raise value
                if kind == "return":
                    return value
        raise TimeoutError

    def _end(self) -> int | None:
        """End the process and return its exit code. Raises Stopped if the executor was closed."""
        assert self._running
        self.kill()
        (process, connection), self._running = self._running, None
        with process, connection:
            if self._closed.is_set():
                raise Stopped from None
            return process.returncode
