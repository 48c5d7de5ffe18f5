"""Which of a cluster's nodes take jobs. Nodes may come and go while a command runs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avgaze.flows.cluster.nodes import Node, usable_nodes
from avgaze.flows.cluster.station import Station, Terms
from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.local import Stopped

_LOOK_SECONDS = 2
_START_SECONDS = 600
_EMPTY_SECONDS = 300  # an autoscaler needs minutes to replace a node


@dataclass(eq=False)
class Member:
    node: Node
    station: Any
    opening: Any  # the reference to its answer, until it has given one
    deadline: float
    busy: int = 0


def on_node(node: Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.id, soft=False)


class Roster:
    def __init__(self, terms: Terms, notify: Callable[[str], None]) -> None:
        self._terms, self._notify = terms, notify
        self._change = threading.Condition()
        self._members: dict[str, Member] = {}
        self._refusals: dict[str, str] = {}
        self._looked = -float("inf")
        self._staffed: float | None = None  # when a node was last seen taking jobs
        self.closed = False

    def close(self) -> None:
        self.closed = True

    def wait_for_one(self) -> None:
        with self.seat():
            pass

    @contextmanager
    def seat(self) -> Iterator[Member]:
        """Wait for a free worker, on the node that has the most."""
        with self._change:
            while not (member := self._freest()):
                self._change.wait(0.2)
            member.busy += 1
        try:
            yield member
        finally:
            with self._change:
                member.busy -= 1
                self._change.notify()

    def lose(self, member: Member) -> None:
        """If its node is alive after all, it is given a new station."""
        with self._change:
            if self._members.get(member.node.id) is member:
                self._drop(member)
                if not member.opening:
                    self._notify(f"Lost the workers on Ray node {member.node}. Their jobs will run again.")

    def _freest(self) -> Member | None:
        if self.closed:
            raise Stopped
        now = time.monotonic()
        if now - self._looked > _LOOK_SECONDS:
            self._looked = now
            self._enlist()
        for member in [member for member in self._members.values() if member.opening]:
            self._add_samples(member)
        if ready := [member for member in self._members.values() if not member.opening]:
            self._staffed = now
            freest = max(ready, key=lambda member: member.node.cpus - member.busy)
            return freest if freest.busy < freest.node.cpus else None
        if not self._members and (self._staffed is None or now - self._staffed > _EMPTY_SECONDS):
            causes = "".join(f"\n  {cause}" for cause in dict.fromkeys(self._refusals.values()))
            raise UserError(f"No node of the Ray cluster can do the work.{causes or ' They have all gone.'}")
        return None

    def _enlist(self) -> None:
        nodes = usable_nodes(ray.nodes(), gpu=self._terms.device == "cuda")
        for member in [member for member in self._members.values() if member.node not in nodes]:
            self.lose(member)
        for node in nodes:
            if node.id not in self._members and node.id not in self._refusals:
                # The tasks ask for the CPUs: Ray keeps only as many idle processes as a node has CPUs free.
                wants = {"num_cpus": 0, "num_gpus": node.gpus, "scheduling_strategy": on_node(node)}
                station: Any = ray.remote(Station).options(max_concurrency=node.cpus + 1, **wants).remote()
                opening = station.open.remote(self._terms, node.cpus)
                self._members[node.id] = Member(node, station, opening, time.monotonic() + _START_SECONDS)

    def _add_samples(self, member: Member) -> None:
        if ray.wait([member.opening], timeout=0)[0]:
            try:
                refusal = ray.get(member.opening)
            except RayError as error:
                if not any(one["NodeID"] == member.node.id and one["Alive"] for one in ray.nodes()):
                    self.lose(member)
                    return
                refusal = f"It could not start avgaze: {str(error).strip().splitlines()[-1]}"
        elif time.monotonic() > member.deadline:
            refusal = f"It did not start in {_START_SECONDS} s. Does another job hold its GPUs?"
        else:
            return
        if not refusal:
            member.opening = None
        else:
            self._drop(member)
            self._refusals[member.node.id] = refusal
            self._notify(f"Ray node {member.node} takes no part. {refusal}")

    def _drop(self, member: Member) -> None:
        if self._staffed and not member.opening:
            self._staffed = time.monotonic()
        del self._members[member.node.id]
        ray.kill(member.station)
