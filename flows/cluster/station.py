"""The actor that holds one node's workers, and its teachers, for as long as the command runs."""

import os
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from avgaze.flows.cluster.lending import run_packed
from avgaze.labelers.choice import Fingerprint, LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from avgaze.labelers.serving import serve_labelers
from avgaze.pipeline.execution.local import Workers
from avgaze.pipeline.sources.clips import ClipError

# Those that decode, crop, encode or label: another version can change a row.
_LIBRARIES = ("avgaze", "ai-edge-litert", "av", "numpy", "opencv-python-headless", "prefect")
_TEACHER_LIBRARIES = ("timm", "torch", "torchvision")
_WAIT_SECONDS = 20


def library_versions(teachers: bool) -> dict[str, str]:
    names = _LIBRARIES + (_TEACHER_LIBRARIES if teachers else ())
    # Less the local part, so that a driver with torch for CPUs can lead nodes with torch for CUDA.
    return {name: found.version.partition("+")[0] for name in names for found in metadata.distributions(name=name)}


@dataclass(frozen=True)
class Terms:
    """What every node must match, and all that it is told: the settings of downloads stay on the driver."""

    choice: LabelerChoice
    fingerprints: dict[str, Fingerprint]
    libraries: dict[str, str]
    weights_dir: Path | None
    device: str
    stall_seconds: float
    lender: tuple[str, int]
    prefect_api_url: str


class Station:
    def open(self, terms: Terms, count: int) -> str | None:
        """Returns the reason why this node cannot take part, if there is one."""
        # Teachers on the CPU get all the node's cores, where Ray would give one. Workers still get one each.
        os.environ.update(OMP_NUM_THREADS=str(count), OPENBLAS_NUM_THREADS="1")
        self._held = ExitStack()
        try:
            _require_same(terms)
            _require_reach(terms)
            access = self._held.enter_context(serve_labelers(terms.choice, terms.weights_dir, terms.device))
        except UserError as error:
            return str(error)
        self._workers = self._held.enter_context(Workers(count, access, terms.stall_seconds))
        return None

    def is_alive(self) -> bool:
        return True

    def run(self, packed: bytes) -> bytes | ClipError | UserError:
        """Errors are returned, since Ray would wrap them in a type of its own."""
        try:
            return self._workers.run(run_packed, packed)
        except (ClipError, UserError) as error:
            return error


def _require_same(terms: Terms) -> None:
    ours = library_versions(teachers=True)
    for name, version in terms.libraries.items():
        if ours.get(name) != version:
            raise UserError(f"It has {name} {ours.get(name, 'missing')}, and the driver {version}. Install the same.")
    prints = fingerprints(terms.choice, terms.weights_dir, terms.device)
    if changed := [role for role, wanted in terms.fingerprints.items() if prints[role] != wanted]:
        raise UserError(
            f"Its weights or code for {', '.join(changed)} differ from the corpus's. "
            "`avgaze weights --copy-to DIR` on the driver gathers the right files."
        )


def _require_reach(terms: Terms) -> None:
    import httpx

    try:
        socket.create_connection(terms.lender, _WAIT_SECONDS).close()
    except OSError:
        host, port = terms.lender
        raise UserError(
            f"It cannot reach the driver at {host}, port {port}, to read files. Check the firewall."
        ) from None
    try:
        # Any answer will do. Nothing secret is sent, and the certificate is for Prefect's own settings to judge.
        httpx.get(f"{terms.prefect_api_url}/health", timeout=_WAIT_SECONDS, verify=False)
    except httpx.HTTPError:
        raise UserError(
            "It cannot reach the Prefect server. Set PREFECT_API_URL to one that every node reaches."
        ) from None
