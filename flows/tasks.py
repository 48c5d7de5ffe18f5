"""Showing a pipeline's pieces of work as Prefect tasks."""

import contextvars
from collections.abc import Callable

from prefect import task
from prefect.cache_policies import NO_CACHE


def task_runner(task_name: str) -> Callable[[str, Callable[[], None]], None]:
    """Call inside a flow. The result runs work as a task of that flow, from any thread."""
    context = contextvars.copy_context()

    # Resuming is the corpus's job, so there is nothing for Prefect to cache or keep.
    @task(name=task_name, task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
    def run(name: str, work: Callable[[], None]) -> None:
        work()

    return lambda name, work: context.copy().run(run, name, work)
