"""Trying new teachers on the first real chunks, beside the embedded labelers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.comparison import FrameLabels
from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Image
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import find_head_pose, find_landmarks
from avgaze.labelers.roles import Labelers
from avgaze.labelers.teacher_check import check_teacher
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.crops import middle_picture

# For one chunk's target frame: head pose, gaze and whether it was measured, from the teachers and then the reference.
Sample = list[float]

UNDECIDED = "The teacher check found no fault, but these chunks are too few or too alike to pass it."

_MIN_SAMPLES_TO_PASS = 200
_MAX_SAMPLES = 3000
_CHECK_EVERY = 25

# Their weights have known checksums and they run on the CPU alone, so they cannot be other than as tested.
_PINNED = {name for preset in (PRESETS["embedded"], PRESETS["accurate"]) for _, name in preset}

_reference = functools.cache(load_embedded)


@dataclass(frozen=True)
class Trial:
    """Takes the teacher check's samples, in the process that holds the labelers."""

    weights_dir: Path | None

    def sample(self, labelers: Labelers, jpegs: Sequence[Sequence[bytes]]) -> list[Sample]:
        """Label each chunk's target frame with these labelers and with the embedded ones."""
        stills = [[middle_picture(frames)] for frames in jpegs]
        ours, theirs = _label(labelers, stills), _label(_reference(self.weights_dir), stills)
        return [a + b for a, b in zip(ours, theirs, strict=True)]


def _label(labelers: Labelers, stills: list[list[Image]]) -> list[list[float]]:
    faces = find_landmarks(labelers, stills)
    # The mesh answers for a face that it has lost, and that answer is no evidence for or against a teacher.
    poses = [
        pose if face.found else np.full_like(pose, np.nan)
        for pose, [face] in zip(find_head_pose(labelers, stills, faces), faces, strict=True)
    ]
    gazes = find_gaze(labelers, stills, faces, poses)
    return [np.r_[pose[0], gaze[0], measured].tolist() for pose, (gaze, measured, _) in zip(poses, gazes, strict=True)]


class TeacherCheck:
    """Collects samples on the driver, and raises UserError as soon as they show a broken teacher."""

    def __init__(self, version: Version, weights_dir: Path | None, enabled: bool) -> None:
        self.passed = version.teachers_checked
        self._needed = enabled and not {name for _, name in version.labelers} <= _PINNED
        self._weights_dir = weights_dir
        self._samples: list[Sample] = []
        self._video_ids: list[str] = []
        self._checked = 0
        if self.trial:
            EMBEDDED.files(weights_dir)

    @property
    def undecided(self) -> bool:
        """Whether the labelers need the check and have not passed it yet."""
        return self._needed and not self.passed

    @property
    def trial(self) -> Trial | None:
        """What to give the workers: None once no more samples are wanted."""
        return Trial(self._weights_dir) if self.undecided and len(self._samples) < _MAX_SAMPLES else None

    def add_samples(self, video_id: str, samples: Sequence[Sample]) -> None:
        """Add one video's samples, and validate whenever enough new ones have come."""
        if self.trial:
            self._samples += samples
            self._video_ids += [video_id] * len(samples)
            if len(self._samples) >= self._checked + _CHECK_EVERY:
                self.validate()

    def validate(self) -> None:
        """Run the check on all samples so far. Sets `passed`, or raises UserError."""
        if len(self._samples) == self._checked:
            return
        sides = np.hsplit(np.array(self._samples), 2)
        teacher, reference = (FrameLabels(side[:, :6], side[:, 6:9], side[:, 9] > 0) for side in sides)
        result = check_teacher(teacher, reference, self._video_ids)
        if result.errors:
            raise UserError(
                f"The teacher check failed on the first {len(self._samples)} chunks. {' '.join(result.errors)} "
                "Check the weights with `avgaze weights`; --no-teacher-check labels with them all the same."
            )
        self._checked = len(self._samples)
        self.passed = result.passed and self._checked >= _MIN_SAMPLES_TO_PASS
