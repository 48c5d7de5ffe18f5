"""What every benchmark's reader gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Box, Floats
from avgaze.trainer.settings import MAX_FRAMES

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Sample:
    """One labelled image of a benchmark, with its neighbouring frames and audio if it has them."""

    frames: tuple[Path, ...]  # one, or as many around the labelled one as any model takes
    person: str
    target: Floats  # gaze in the camera that points at the face (x right, y down, z away), or a one-hot zone
    face_box: Box | None = None  # roughly, in the labelled frame
    audio: Path | None = None


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's samples, its folds, and the subsets for which it reports a figure."""

    name: str
    samples: list[Sample]
    folds: list[tuple[Mask, Mask]]  # what a probe is fitted on, and what it then answers
    subsets: dict[str, Mask]
    has_zones: bool = False
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.folds or any(train.sum() < 2 or not test.any() for train, test in self.folds):
            raise UserError(f"This copy of {self.name} has too few pictures or people to fit a probe and to test it.")

    @cached_property
    def targets(self) -> Floats:
        """Every sample's target, as one array."""
        return np.array([sample.target for sample in self.samples], float)

    @cached_property
    def people(self) -> NDArray[np.str_]:
        """Every sample's person, as one array."""
        return np.array([sample.person for sample in self.samples])

    @cached_property
    def has_audio(self) -> bool:
        """Whether every sample has audio."""
        return all(sample.audio for sample in self.samples)


def by_person(name: str, samples: list[Sample], folds: int | None) -> Benchmark:
    """Split samples into folds by person, in order of their names. With no count, each person is a fold."""
    people, person_of = np.unique([sample.person for sample in samples], return_inverse=True)
    fold_of = person_of % (folds or len(people))
    pairs = [(fold_of != fold, fold_of == fold) for fold in np.unique(fold_of)]
    return Benchmark(name, samples, pairs, {"all": np.ones(len(samples), bool)})


def window(number: int, frame_at: Callable[[int], Path | None]) -> tuple[Path, ...]:
    """Return frames n − 12 to n + 12. Frame n must exist; a missing one repeats its neighbour toward the middle."""
    frames: dict[int, Path] = {}
    for offset in sorted(range(-(MAX_FRAMES // 2), MAX_FRAMES // 2 + 1), key=abs):
        frames[offset] = frame_at(number + offset) or frames[offset - int(np.sign(offset))]
    return tuple(frames[offset] for offset in sorted(frames))


def listed_frames(listing: Path, frames: Path, columns: int) -> Iterator[tuple[Path, Floats]]:
    """Yield each line of a list as the path of an existing image and the numbers that follow it."""
    for number, line in enumerate(listing.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (cells := line.split()):
            continue
        values = _numbers(cells[1 : 1 + columns])
        if len(values) < columns or not np.isfinite(values).all():
            raise UserError(f"{listing}, line {number}: expected a picture's path and {columns} numbers.")
        if not (frame := frames / cells[0]).is_file():
            raise UserError(f"{listing}, line {number}: there is no picture {frame}.")
        yield frame, values


def _numbers(cells: Sequence[str]) -> Floats:
    try:
        return np.array(cells, float)
    except ValueError:
        return np.empty(0)
