"""Running jobs on a Ray cluster that shares no disk with this machine. Ray is imported only once it is used."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from avgaze.pipeline.execution.ray.connection import connected, require_cluster

if TYPE_CHECKING:
    from avgaze.pipeline.execution.executor import Executor, WorkerSetup

__all__ = ["ray_executor", "require_cluster"]


@contextmanager
def ray_executor(address: str, setup: "WorkerSetup") -> Iterator["Executor"]:
    """Open an executor on the running cluster at this HOST:PORT, and wait until its first actors have their models.

    If the caller has connected to Ray already, that connection is used and left open.
    """
    with connected(address, setup.choice.model_dump().values()):
        from avgaze.pipeline.execution.ray.executor import RayExecutor

        with closing(RayExecutor(setup)) as executor:
            executor.start()
            yield executor
