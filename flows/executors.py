"""Chooses where a flow's jobs run."""

import functools

from avgaze.flows.settings import Settings
from avgaze.pipeline.execution.executor import OpenExecutor
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.execution.ray import ray_executor, require_cluster


def choose_executor(settings: Settings) -> OpenExecutor:
    """Return this machine's executor, or that of the Ray cluster which the settings name."""
    if not settings.ray:
        return local_executor
    require_cluster(settings.ray)
    return functools.partial(ray_executor, settings.ray)
