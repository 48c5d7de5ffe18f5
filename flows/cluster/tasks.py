"""A job as a Prefect task that runs on a node."""

import contextvars
import functools
import pickle
from typing import Any

from prefect import Task, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, SettingsContext, get_settings_context


def node_task(name: str) -> Task[..., bytes]:
    return task(name=name, task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)(_hand_over)


def _hand_over(name: str, station: Any, packed: bytes) -> bytes:
    """The work is done in a process of the station's, which can be killed if it hangs."""
    # Not ray.get, which would offer this task's CPU to other jobs while it waits.
    answer = station.run.remote(packed).future().result()
    if isinstance(answer, Exception):
        raise answer
    return answer


def travelling_context() -> contextvars.Context:
    """The running flow's context, less its code and parameters.

    Prefect sends those along with every task, and ours hold locks, secrets and long lists of files.
    """
    context = FlowRunContext.get()
    assert context and context.flow and context.flow_run
    run = context.flow_run.model_copy(update={"parameters": {}})
    bare = context.model_copy(
        update={"flow": flow(name=context.flow.name)(_never_run), "flow_run": run, "parameters": {}}
    )
    settings = get_settings_context()
    with bare, _TravellingSettings(**dict(settings), parcel=_Parcel(pickle.dumps(settings.serialize()))):
        return contextvars.copy_context()


def _never_run() -> None:
    """The flow, as the nodes see it."""


class _Parcel:
    """Unpickles as the fields of a settings context."""

    def __init__(self, serialized: bytes) -> None:
        self._serialized = serialized

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._serialized,)


@functools.cache
def _unpack(serialized: bytes) -> dict[str, Any]:
    return dict(SettingsContext(**pickle.loads(serialized)))


class _TravellingSettings(SettingsContext):
    """Packed once, and unpacked once in each process. Prefect does both for every task, which is most of its cost."""

    parcel: _Parcel

    def serialize(self, include_secrets: bool = True) -> Any:
        return self.parcel
