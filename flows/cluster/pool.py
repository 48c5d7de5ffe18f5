"""A Ray cluster as a pool of workers: each job is a Prefect task, sent through prefect-ray."""

import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import Context
from typing import Any

import ray
from prefect.settings import get_current_settings
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options
from ray.exceptions import RayError

from avgaze.flows.cluster.lending import LINK_LOST, Lender
from avgaze.flows.cluster.nodes import device_on_nodes, require_api_for, usable_nodes
from avgaze.flows.cluster.roster import Member, Roster, on_node
from avgaze.flows.cluster.station import Terms, library_versions
from avgaze.flows.cluster.tasks import node_task
from avgaze.labelers.choice import LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints, teachers_of
from avgaze.pipeline.execution.local import Stopped
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.sources.files import printable
from avgaze.pipeline.stages.settings import BuildJobSettings

_TRIES = 5
_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 30


@contextmanager
def open_ray_pool(
    choice: LabelerChoice, settings: BuildJobSettings, flow: Future[Context], notify: Callable[[str], None]
) -> Iterator["RayPool"]:
    """Call once connected to Ray and to Prefect. Returns when a first node is ready; jobs wait for `flow`."""
    listing, teachers = ray.nodes(), bool(teachers_of(choice))
    device = device_on_nodes(listing, settings.device, teachers)
    nodes = usable_nodes(listing, gpu=device == "cuda")
    host, api_url = ray.util.get_node_ip_address(), get_current_settings().api.url or ""
    require_api_for(nodes, host, api_url)
    with ExitStack() as stack:
        lender = stack.enter_context(Lender(host))
        terms = Terms(
            choice=choice,
            fingerprints=fingerprints(choice, settings.weights, "cpu"),
            libraries=library_versions(teachers),
            weights_dir=settings.weights.absolute() if settings.weights else None,
            device=device,
            stall_seconds=settings.stall_seconds,
            lender=lender.address,
            prefect_api_url=api_url,
        )
        roster = Roster(terms, notify)
        stack.callback(roster.close)
        roster.wait_for_one()
        count = settings.workers or sum(node.cpus for node in nodes)
        notify(f"Workers on Ray: {count}." + (f" The teachers run on {device}." if teachers else ""))
        yield RayPool(count, roster, lender, stack.enter_context(RayTaskRunner()), flow)


class RayPool:
    def __init__(
        self, count: int, roster: Roster, lender: Lender, runner: RayTaskRunner, flow: Future[Context]
    ) -> None:
        self.count = count
        self._roster, self._lender, self._runner, self._flow = roster, lender, runner, flow
        self._in_flight = threading.Semaphore(count)

    def close(self) -> None:
        self._roster.close()

    def run(self, function: Callable[..., Any], job: object) -> Any:
        while not wait([self._flow], _POLL_SECONDS).done:
            self._require_open()
        with self._in_flight, self._lender.pack(function, job) as (packed, names):
            kind = function.__name__
            name = printable(names[0]) if names else kind
            for _ in range(_TRIES):
                with self._roster.seat() as member:
                    answer = self._flow.result().copy().run(self._send, member, kind, name, packed)
                    if isinstance(answer, RayError) and not _is_alive(member):
                        self._roster.lose(member)
                if isinstance(answer, bytes):
                    return pickle.loads(answer)
                if isinstance(answer, UserError) or (isinstance(answer, ClipError) and answer.outcome != LINK_LOST):
                    raise answer
        cause = answer.detail if isinstance(answer, ClipError) else type(answer).__name__
        raise UserError(
            f"The Ray cluster lost one job {_TRIES} times, last on node {member.node}: {cause}. Its logs may say why. "
            "What was committed is safe: run this again to go on."
        )

    def _send(self, member: Member, kind: str, name: str, packed: bytes) -> object:
        """The task's result, or the exception that ended it."""
        with remote_options(num_cpus=1, max_retries=0, scheduling_strategy=on_node(member.node)):
            future = self._runner.submit(node_task(kind), {"name": name, "station": member.station, "packed": packed})
        while not ray.wait([future.wrapped_future], timeout=_POLL_SECONDS)[0]:
            self._require_open()
        try:
            return future.result(raise_on_failure=False)
        except RayError as error:
            return error

    def _require_open(self) -> None:
        if self._roster.closed:
            raise Stopped


def _is_alive(member: Member) -> bool:
    """A lost task may mean no more than that the system killed its process."""
    try:
        return ray.get(member.station.is_alive.remote(), timeout=_ANSWER_SECONDS)
    except RayError:
        return False
