"""Labelers for many worker processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from labelers.choice import LabelerChoice
from labelers.loading import load_labelers
from labelers.roles import Labelers


@dataclass(frozen=True)
class LabelerAccess:
    """What a worker needs to reach the labelers. Picklable and hashable."""

    choice: LabelerChoice
    weights_dir: Path | None

    def connect(self, worker_index: int = 0) -> Labelers:
        """Call once in each worker process."""
        return load_labelers(self.choice, self.weights_dir, "cpu")


@contextmanager
def serve_labelers(choice: LabelerChoice, weights_dir: Path | None, device: str) -> Iterator[LabelerAccess]:
    yield LabelerAccess(choice, weights_dir)
