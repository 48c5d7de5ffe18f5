"""How a caller watches and stops a run. A flow uses it to run each unit of work as a Prefect task."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from avgaze.labelers.errors import UserError

T = TypeVar("T")


class Cancelled(UserError):
    """The run was cancelled, and has kept its finished work."""

    def __init__(self, message: str = "The run was cancelled. Finished work is kept: run it again to go on.") -> None:
        super().__init__(message)


class TaskRunner(Protocol):
    """Runs one named unit of work, such as `download ID`, and passes on its result or its exception."""

    def __call__(self, name: str, work: Callable[[], T], /) -> T: ...


def _call(name: str, work: Callable[[], T]) -> T:
    return work()


def when_free(run_task: TaskRunner, processes: int) -> TaskRunner:
    """Hold each task back until one of so many processes is free, so that its duration includes no wait for one."""
    free = threading.Semaphore(processes)

    def run(name: str, work: Callable[[], T]) -> T:
        with ExitStack() as slot:
            slot.enter_context(free)

            def work_and_release() -> T:
                with slot:  # the next job need not wait while this one's end is recorded
                    return work()

            return run_task(name, work_and_release)

    return run


@dataclass
class Monitor:
    """The progress and the cancel flag that a run shares with its caller.

    The run writes the progress, and any thread may set `cancelled`.
    """

    run_task: TaskRunner = _call
    cancelled: threading.Event = field(default_factory=threading.Event)
    share_done: float = 0.0
    chunks_done: int = 0  # of this run
