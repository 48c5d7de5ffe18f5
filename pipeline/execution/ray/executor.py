"""The executor whose workers and labelling processes are Ray actors."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray

from avgaze.labelers.loading import fingerprints
from avgaze.labelers.registry import can_share_gpu, needs_label_process
from avgaze.pipeline.execution.executor import LABELLING_STALL_SECONDS, WorkerSetup
from avgaze.pipeline.execution.ray.calls import check_node, library_versions, load_models, pack_call, run_job
from avgaze.pipeline.execution.ray.files import PackedJob
from avgaze.pipeline.execution.ray.pool import ActorPool
from avgaze.pipeline.execution.ray.resources import ActorRequest, plan_actors
from avgaze.pipeline.sources.clips import ClipError

logger = logging.getLogger(__name__)


class RayExecutor:
    """Runs jobs on the cluster that this process is connected to. `ray_executor` opens one."""

    def __init__(self, setup: WorkerSetup) -> None:
        labels_apart = needs_label_process(setup.choice)
        working, labelling = plan_actors(
            ray.nodes(), setup.device, setup.workers, labels_apart, setup.labels_only, can_share_gpu(setup.choice)
        )
        self.workers, self.label_devices = working.count, [labelling.role] * labelling.count
        self.processes_per_device = round(1 / (labelling.gpus or 1))
        self._stall_seconds = setup.stall_seconds
        setup = replace(setup, device="cpu", weights_dir=setup.weights_dir and setup.weights_dir.absolute())
        expected = fingerprints(setup.choice, setup.weights_dir, "cpu")
        check = pack_call(check_node, setup, library_versions(setup), expected)

        def pool(request: ActorRequest) -> ActorPool:
            load = pack_call(load_models, replace(setup, device=request.role) if request.gpus else setup, request.role)
            return ActorPool(request, check, load, competes=bool(working.count and labelling.cpus))

        self._working, self._labelling = pool(working), pool(labelling)

    def start(self) -> None:
        """Start the actors, and wait until one of each kind is ready."""
        if self.label_devices:
            kind = "CPUs" if self.label_devices[0] == "cpu" else "GPUs"
            logger.info("Labelling actors on Ray: %d, on %s.", len(self.label_devices), kind)
        if self.workers:
            logger.info("Workers on Ray: %d.", self.workers)
        self._labelling.start()  # first, or the workers could take its CPUs
        self._working.start()

    def run(self, function: Callable[..., Any], job: object) -> Any:
        """Run a job in a worker actor, and wait for its result."""
        return self._run_in(self._working, function, job, self._stall_seconds)

    def run_labelers(self, function: Callable[..., Any], job: object) -> Any:
        """Run a job in a labelling actor, or in a worker actor if there is none."""
        if not self.label_devices:
            return self.run(function, job)
        return self._run_in(self._labelling, function, job, max(self._stall_seconds, LABELLING_STALL_SECONDS))

    def close(self) -> None:
        """Make every call, now and later, raise Stopped, and give the CPUs and GPUs back."""
        self._working.close()
        self._labelling.close()

    def _run_in(self, pool: ActorPool, function: Callable[..., Any], job: object, stall_seconds: float) -> Any:
        packed = PackedJob((function, job))
        try:
            return pool.run(pack_call(run_job, packed.data), packed, stall_seconds)
        except ClipError as error:
            if error.traceback:
                logger.debug("%s failed on Ray:\n%s", function.__name__, error.traceback)
            raise
