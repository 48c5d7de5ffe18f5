"""The executor on this machine: worker processes, and labelling processes on each device.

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
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import loky

from avgaze.labelers.devices import room_for_copies
from avgaze.labelers.errors import UserError
from avgaze.labelers.paper.verdicts import precision_verdicts
from avgaze.pipeline.execution import worker
from avgaze.pipeline.execution.executor import LABELLING_STALL_SECONDS, WORKER, Heartbeat, Models, Stopped, WorkerSetup
from avgaze.pipeline.sources.clips import ClipError

logger = logging.getLogger(__name__)

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {worker.__name__} import main; main(int(sys.argv[1]))"
_START_SECONDS = 600
_LABELLING_SHARE = 0.75  # of the cores; the driver reads and writes the shards on the rest
_MOST_PROCESSES_PER_GPU = 12
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
# Left alone, glibc gives each video's frames back to the system, which must then clear their pages for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity and a container's quota."""
    return loky.cpu_count()


@contextmanager
def local_executor(setup: WorkerSetup) -> Iterator["LocalExecutor"]:
    """Open the executor. Labelling processes start at once, so wrong weights are refused before any work."""
    from avgaze.labelers.loading import label_devices
    from avgaze.labelers.registry import can_share_gpu

    with closing(LocalExecutor(setup, label_devices(setup.choice, setup.device))) as executor:
        if executor.label_devices:
            devices = executor.label_devices
            cores_each = int(_LABELLING_SHARE * executor.workers / len(devices))
            shares = devices != ["cpu"] and can_share_gpu(setup.choice)
            executor.start_labelers(min(cores_each, _MOST_PROCESSES_PER_GPU) if shares else 1)
            each = f", in {executor.processes_per_device} processes each" * (executor.processes_per_device > 1)
            logger.info("The labelers run on %s%s.", ", ".join(devices), each)
            for verdict in executor.run_labelers(_verdicts_job, None):
                logger.info(verdict)
        yield executor


class LocalExecutor:
    """An Executor whose workers start when they are first needed."""

    def __init__(self, setup: WorkerSetup, label_devices: Sequence[str] = ()) -> None:
        self.workers, self.label_devices = setup.workers or usable_cores(), list(label_devices)
        self.processes_per_device = 1
        self._closed = threading.Event()
        self._workers = _Pool(setup, [WORKER] * self.workers, setup.stall_seconds, self._closed)
        patience = max(setup.stall_seconds, LABELLING_STALL_SECONDS)
        self._labelers = _Pool(setup, label_devices, patience, self._closed) if label_devices else self._workers

    def start_labelers(self, most_per_device: int = 1) -> None:
        """Start a labelling process on each device, then as many more as fit, and wait for their models."""
        try:
            self._start(self._labelers.processes)
            if most_per_device > 1:
                self._add_labelers(most_per_device - 1)
        except BaseException:
            self.close()
            raise

    def _add_labelers(self, most_per_device: int) -> None:
        room = min(process.run(_room_job, len(self.label_devices)) for process in self._labelers.processes)
        more = self._labelers.new_processes(self.label_devices * min(most_per_device, room))
        try:
            self._start(more)
        except UserError as error:  # a GPU can be set to admit only one process
            logger.warning("Each device gets only one labelling process, which is slower. %s", error)
        else:
            self._labelers.admit(more)
            self.processes_per_device += len(more) // len(self.label_devices)
            self.label_devices = self.label_devices * self.processes_per_device

    def _start(self, processes: Sequence["_Process"]) -> None:
        """Start all of these processes, or none."""
        with ThreadPoolExecutor(max(len(processes), 1)) as threads:
            starts = [threads.submit(process.start) for process in processes]
            try:
                for start in starts:
                    start.result()
            except UserError:
                wait(starts)  # a process that is killed as it starts would start again
                for process in processes:
                    process.kill()
                raise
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


def _room_job(devices: int, models: Models, _: Heartbeat) -> int:
    return room_for_copies(models.device, devices)


def _verdicts_job(_job: None, models: Models, _heartbeat: Heartbeat) -> list[str]:
    return precision_verdicts(models.labelers)


class _Pool:
    def __init__(self, setup: WorkerSetup, roles: Sequence[str], stall_seconds: float, closed: threading.Event) -> None:
        self._setup, self._stall_seconds, self._closed = setup, stall_seconds, closed
        self.processes: list[_Process] = []
        self._idle: queue.LifoQueue[_Process] = queue.LifoQueue()
        self.admit(self.new_processes(roles))

    def new_processes(self, roles: Sequence[str]) -> list["_Process"]:
        """Make processes that end with the pool, but get no job until they are admitted."""
        new = [_Process(self._setup, role, self._stall_seconds, self._closed) for role in roles]
        self.processes = self.processes + new
        return new

    def admit(self, processes: Sequence["_Process"]) -> None:
        for process in processes:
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
                env={**_KEEP_FREED_MEMORY, **os.environ, **({} if self._role == "cpu" else _ONE_THREAD)},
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
