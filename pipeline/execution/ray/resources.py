"""How many actors a cluster gets, and what each one asks Ray for. Imports no Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.executor import WORKER

Node = Mapping[str, Any]  # as `ray.nodes()` gives it

_MOST_ACTORS_PER_GPU = 4  # Ray does not say how much memory a GPU has, so this suits a small one


@dataclass(frozen=True)
class ActorRequest:
    """A number of equal actors, and the CPUs and GPUs of each."""

    role: str  # WORKER, or the device of a labelling actor as that actor sees it
    count: int
    cpus: int = 0
    gpus: float = 0


def usable_nodes(nodes: Sequence[Node], gpu: bool = False) -> list[Node]:
    """Select the live nodes that have a CPU, and a GPU if one is needed."""
    return [node for node in nodes if node["Alive"] and _count(node, "CPU") and (not gpu or _count(node, "GPU"))]


def plan_actors(
    nodes: Sequence[Node],
    device: str,
    workers: int | None,
    labels_apart: bool,
    labels_only: bool,
    share_gpu: bool = False,
) -> tuple[ActorRequest, ActorRequest]:
    """Plan the worker actors and the labelling actors, so that the second always leave a CPU for the first.

    Labelling is on GPUs alone or on CPUs alone: a mixture would round differently, and the CPUs would hold it up.
    """
    if not (cpus := [_count(node, "CPU") for node in usable_nodes(nodes)]):
        raise UserError("No node of the Ray cluster has a CPU to give. Start one with --num-cpus of 1 or more.")
    gpus = sum(_count(node, "GPU") for node in usable_nodes(nodes))
    if not labels_apart:
        labelling = ActorRequest("cpu", 0)
    elif device.startswith("cuda:"):
        raise UserError(f"--device {device}: Ray assigns the GPUs. Use --device cuda, and `ray start --num-gpus`.")
    elif device != "cpu" and gpus:
        cpus_each = min(_count(node, "CPU") // _count(node, "GPU") for node in usable_nodes(nodes, gpu=True))
        each = max(min(cpus_each, workers or cpus_each, _MOST_ACTORS_PER_GPU), 1) if share_gpu else 1
        labelling = ActorRequest("cuda:0", gpus * each, gpus=1 / each)  # Ray shows each actor its own GPU only
    elif device == "cuda":
        raise UserError("--device cuda: no node of the Ray cluster has a GPU. --device cpu works, slowly.")
    else:
        labelling = ActorRequest("cpu", len(cpus), cpus=min(cpus) if labels_only else min(cpus) // 2)
    count = workers or sum(cpus) - labelling.count * labelling.cpus
    return ActorRequest(WORKER, 0 if labels_apart and labels_only else count, cpus=1), labelling


def _count(node: Node, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))
