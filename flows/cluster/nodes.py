"""What a cluster's list of nodes means for a job. Imports no Ray."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from avgaze.labelers.errors import UserError

Listing = Sequence[Mapping[str, Any]]  # as `ray.nodes()` gives it


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: int
    gpus: int  # those that the job takes

    def __str__(self) -> str:
        return f"{self.id[:8]} ({self.host})"


def usable_nodes(listing: Listing, gpu: bool) -> list[Node]:
    """A job on GPUs leaves out nodes that have none: they would round differently, and hold the others up."""
    nodes = []
    for one in listing:
        cpus, gpus = (int(one["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        if one["Alive"] and cpus and (gpus or not gpu):
            nodes.append(Node(one["NodeID"], one["NodeManagerAddress"], cpus, gpus if gpu else 0))
    return nodes


def device_on_nodes(listing: Listing, wanted: str, teachers: bool) -> str:
    """cpu or cuda, the same for every node."""
    if not usable_nodes(listing, gpu=False):
        raise UserError("No node of the Ray cluster has a CPU to give. Start one with --num-cpus of 1 or more.")
    if not teachers or wanted == "cpu":
        return "cpu"
    if wanted.startswith("cuda:"):
        raise UserError(f"--device {wanted}: Ray assigns the GPUs. Use --device cuda, and `ray start --num-gpus`.")
    if usable_nodes(listing, gpu=True):
        return "cuda"
    if wanted == "cuda":
        raise UserError("--device cuda: no node of the Ray cluster has a GPU. --device cpu works, slowly.")
    return "cpu"


def require_api_for(nodes: Iterable[Node], driver_host: str, api_url: str) -> None:
    """A server on loopback, as the private one is, serves only the nodes on this machine."""
    elsewhere = [node for node in nodes if node.host != driver_host and not _is_loopback(node.host)]
    if elsewhere and _is_loopback(urlsplit(api_url).hostname or ""):
        raise UserError(
            f"Ray node {elsewhere[0]} is another machine, and its tasks must reach Prefect. "
            "Set PREFECT_API_URL to a server that every node reaches, by a name or address that is not loopback."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
