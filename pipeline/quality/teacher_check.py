"""Trying new teachers on the first real chunks, beside the embedded labelers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Image
from avgaze.labelers.labelling import find_gaze, find_head_pose, find_landmarks
from avgaze.labelers.roles import Labelers
from avgaze.labelers.teacher_check import FrameLabels, judge
from avgaze.pipeline.chunk import TARGET_FRAME
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.crops import decode_jpeg

# For one chunk's target frame: head pose, gaze and whether it was measured, from the teachers and then the reference.
Sample = list[float]

_MIN_SAMPLES_TO_PASS = 200
_MAX_SAMPLES = 3000
_JUDGE_EVERY = 25

_reference = functools.cache(load_embedded)


@dataclass(frozen=True)
class Trial:
    """The worker's side."""

    weights_dir: Path | None

    def sample(self, labelers: Labelers, jpegs: Sequence[Sequence[bytes]]) -> list[Sample]:
        stills = [[decode_jpeg(frames[TARGET_FRAME])] for frames in jpegs]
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
    return [np.r_[pose[0], gaze[0], measured].tolist() for pose, (gaze, measured) in zip(poses, gazes, strict=True)]


class TeacherCheck:
    """The writer's side: collects samples, and raises UserError as soon as they show a broken teacher."""

    def __init__(self, version: Version, weights_dir: Path | None, enabled: bool) -> None:
        self.passed = version.teachers_checked
        self._needed = enabled and version.labelers != PRESETS["embedded"]
        self._weights_dir = weights_dir
        self._samples: list[Sample] = []
        self._video_ids: list[str] = []
        self._judged = 0
        if self.trial:
            EMBEDDED.files(weights_dir)

    @property
    def undecided(self) -> bool:
        return self._needed and not self.passed

    @property
    def trial(self) -> Trial | None:
        """What to give the workers: None once no more samples are wanted."""
        return Trial(self._weights_dir) if self.undecided and len(self._samples) < _MAX_SAMPLES else None

    def add_samples(self, video_id: str, samples: Sequence[Sample]) -> None:
        if self.trial:
            self._samples += samples
            self._video_ids += [video_id] * len(samples)
            if len(self._samples) >= self._judged + _JUDGE_EVERY:
                self.validate()

    def validate(self) -> None:
        if len(self._samples) == self._judged:
            return
        sides = np.hsplit(np.array(self._samples), 2)
        teacher, reference = (FrameLabels(side[:, :6], side[:, 6:9], side[:, 9] > 0) for side in sides)
        verdict = judge(teacher, reference, self._video_ids)
        if verdict.errors:
            raise UserError(
                f"The teacher check failed on the first {len(self._samples)} chunks. {' '.join(verdict.errors)} "
                "Check the weights with `avgaze weights`; --no-teacher-check labels with them all the same."
            )
        self._judged = len(self._samples)
        self.passed = verdict.passed and self._judged >= _MIN_SAMPLES_TO_PASS
