"""Where a command's jobs run: on this machine, or on the cluster that --ray names. Imports neither Prefect nor Ray."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context

from avgaze.flows import prefect_api
from avgaze.flows.cluster.connection import connected, require_cluster
from avgaze.flows.settings import Settings
from avgaze.labelers.choice import LabelerChoice
from avgaze.pipeline.execution.executor import Runner, local_pool
from avgaze.pipeline.execution.local import Pool
from avgaze.pipeline.stages.settings import BuildJobSettings


class Venue:
    """Serves one flow run. Give `settings` and `open_pool` to the pipeline, and take `runner` inside the flow."""

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._address, self._device, self._notify = settings.ray, settings.device, notify
        self._flow: Future[Context] = Future()
        self._has_prefect = False
        if self._address:
            require_cluster(self._address)
        # A driver needs no GPU of its own.
        self.settings = settings.model_copy(update={"device": "cpu"}) if self._address else settings

    def connect_prefect(self) -> None:
        if not self._has_prefect:
            prefect_api.connect()
            self._has_prefect = True

    @contextmanager
    def open_pool(self, choice: LabelerChoice, settings: BuildJobSettings) -> Iterator[Pool]:
        if not self._address:
            with local_pool(choice, settings, self._notify) as pool:
                yield pool
            return
        self.connect_prefect()
        with connected(self._address):
            from avgaze.flows.cluster.pool import open_ray_pool

            on_nodes = settings.model_copy(update={"device": self._device})
            with open_ray_pool(choice, on_nodes, self._flow, self._notify) as pool:
                yield pool

    def runner(self, task_name: str) -> Runner:
        """Call inside the flow. From then on, work shows as its tasks."""
        self._has_prefect = True
        if not self._address:
            from avgaze.flows.tasks import task_runner

            return task_runner(task_name)
        from avgaze.flows.cluster.tasks import travelling_context

        self._flow.set_result(travelling_context())
        return lambda name, work: work()  # the pool makes the tasks, on the nodes
