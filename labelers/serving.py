"""Loads the labelers in each worker, until the executor has its labelling processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.choice import LabelerChoice
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.roles import Labelers


@dataclass(frozen=True)
class LabelerAccess:
    choice: LabelerChoice
    weights_dir: Path | None

    def connect(self, *_: object, **__: object) -> Labelers:
        return load_labelers(self.choice, self.weights_dir, "cpu")


@contextmanager
def serve_labelers(choice: LabelerChoice, weights_dir: Path | None, device: str) -> Iterator[LabelerAccess]:
    yield LabelerAccess(choice, weights_dir)
