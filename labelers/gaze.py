"""From crops to gaze and its confidence, with any gaze labeler."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.blinks import in_blink
from avgaze.labelers.faces import EYE_CORNERS, Box, Face, Floats, Image
from avgaze.labelers.geometry import degrees_between, head_direction, mirror_gaze, mirror_pose
from avgaze.labelers.key_frames import Between, Watched, key_frame_step, label_sparingly
from avgaze.labelers.labelling import Clip, confidence_of, flatten, locate_in_mirror, spans_of
from avgaze.labelers.roles import GazeEstimator, Labelers

GAZE_CONFIDENCE_REVISION = 3  # in the gaze labeler's fingerprint; raise it when `find_gaze` answers differently
MIN_GAZE_FACE_PX = 48  # from brow to chin; an eye is then 10 px wide, and one pixel is 17° of gaze

# The degrees of error that each of `find_doubts` adds to what the labeler itself expects, and what is expected of a
# labeler that does not say, from `landmark_flaws`. benchmarks/fit_gaze.py fits both.
ERROR_BY_DOUBT_DEG = {"mirror_gap": 0.404, "face_lost": 1.527, "small": 0.405}
ERROR_BY_LANDMARK_FLAW_DEG = {"one": 3.336, "narrow": 0.674}
_EYES = Watched((8 / 32, 11 / 32, 24 / 32, 17 / 32), 0.4)
# Eyes cannot jump away and back, or shut and open, between two key frames. So they have rested if those agree.
_FIXATION_DEG = 4
_SAME_OPENING = 0.13
_MIRROR_UNMEASURED_DEG = 10
_FULL_FACE_PX = 128  # a larger face is shrunk to this in its crop
_UPPER_LIDS, _LOWER_LIDS = [37, 38, 43, 44], [41, 40, 47, 46]


class ClipGaze(NamedTuple):
    """The gaze in each frame of a clip, and how far that of the middle frame can be trusted."""

    gaze: Floats
    measured: NDArray[np.bool_]
    confidence: float  # 0.7 expects an error of about 5°, 0.5 one of 8°, and 0.3 one of 12°; 0 is not measured


class GazeReading(NamedTuple):
    """What a gaze labeler found in each crop."""

    gaze: Floats
    measured: NDArray[np.bool_]
    opening: Floats  # between the lids, in any one unit; NaN where it is not known
    error_deg: Floats  # what the labeler expects from its own evidence


class _FrameGaze(NamedTuple):
    """One crop's part of a `GazeReading`."""

    gaze: Floats
    measured: bool
    opening: float
    error_deg: float


class ReadingGazeEstimator(ABC):
    """A gaze labeler that also tells how open the eyes are, which shows blinks, and what error it expects."""

    # Whether that error counts how far the two eyes disagree, which tells as much as reading a mirror image would.
    compares_eyes = False

    @abstractmethod
    def read(self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats) -> GazeReading:
        """Read one or more crops."""

    def estimate(
        self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return N × 3 unit vectors from the face outward, and for each whether the eyes could be measured."""
        return self.read(crops, faces, head_poses)[:2] if crops else (np.empty((0, 3)), np.empty(0, bool))


def find_gaze(
    labelers: Labelers,
    clips: Sequence[Clip],
    faces: Sequence[Sequence[Face]],
    head_poses: Sequence[Floats],
    crop_boxes: Sequence[Box] | None = None,
) -> list[ClipGaze]:
    """Estimate gaze: frames × 3 for each clip, and where it was measured. Elsewhere it is the head's direction.

    `crop_boxes` are in the source's pixels. Without them, only their blur tells that eyes were too small.
    """
    if not clips:
        return []
    crops, seen, poses, spans = flatten(clips), flatten(faces), np.concatenate(head_poses), spans_of(clips)
    sizes_px = [(x1 - x0) / 2 for x0, _, x1, _ in crop_boxes] if crop_boxes else [_FULL_FACE_PX] * len(clips)
    face_px = np.repeat(sizes_px, list(map(len, clips)))

    def read(at: list[int]) -> Iterable[_FrameGaze]:
        batch = [crops[i] for i in at], [seen[i] for i in at], poses[at], face_px[at] >= MIN_GAZE_FACE_PX
        return map(_FrameGaze._make, zip(*_read(labelers.gaze, *batch), strict=True))

    def interpolate(before: _FrameGaze, after: _FrameGaze, between: Between) -> _FrameGaze | None:
        face = seen[between.frame]
        return _gaze_between(before, after, between.share) if face.found and face.has_points else None

    frames = label_sparingly(crops, spans, key_frame_step(labelers.gaze), _EYES, read, interpolate)
    gaze, measured, opening, error_deg = map(np.array, zip(*frames, strict=True))
    measured &= ~np.concatenate([in_blink(opening[span]) for span in spans])

    centres, confidence = [(span.start + span.stop) // 2 for span in spans], np.zeros(len(crops))
    if at := [i for i in centres if measured[i]]:
        doubts = find_doubts(labelers, [crops[i] for i in at], [seen[i] for i in at], poses[at], gaze[at], face_px[at])
        confidence[at] = confidence_of(error_deg[at] + weighted_sum(doubts, ERROR_BY_DOUBT_DEG))
    gaze = np.where(measured[:, None], gaze, head_direction(poses))
    return [ClipGaze(gaze[span], measured[span], float(confidence[i])) for span, i in zip(spans, centres, strict=True)]


def _gaze_between(before: _FrameGaze, after: _FrameGaze, share: float) -> _FrameGaze | None:
    opening = before.opening + share * (after.opening - before.opening)
    if not (before.measured or after.measured):
        return before._replace(opening=opening)
    rests = before.measured and after.measured and before.gaze @ after.gaze >= math.cos(math.radians(_FIXATION_DEG))
    if not (rests and math.isclose(before.opening, after.opening, rel_tol=_SAME_OPENING)):
        return None
    gaze = before.gaze + share * (after.gaze - before.gaze)
    return _FrameGaze(gaze / np.linalg.norm(gaze), True, opening, max(before.error_deg, after.error_deg))


def find_doubts(
    labelers: Labelers,
    crops: Sequence[Image],
    faces: Sequence[Face],
    head_poses: Floats,
    gaze: Floats,
    face_px: Floats,
) -> dict[str, Floats]:
    """Measure what predicts the error of any labeler's gaze. `face_px` is from brow to chin in the source."""
    mirror_gap = np.zeros(len(crops))
    if not (isinstance(labelers.gaze, ReadingGazeEstimator) and labelers.gaze.compares_eyes):
        mirrored = locate_in_mirror(labelers, crops, faces)
        other, measured, *_ = _read(labelers.gaze, *mirrored, mirror_pose(head_poses), True)
        mirror_gap = np.where(measured, degrees_between(gaze, mirror_gaze(other)), _MIRROR_UNMEASURED_DEG)
    return {
        "mirror_gap": mirror_gap,
        "face_lost": 1 - np.array([face.presence for face in faces]),
        "small": (_FULL_FACE_PX / face_px - 1).clip(0),
    }


def landmark_flaws(faces: Sequence[Face]) -> dict[str, Floats]:
    """Measure what the landmarks alone say of how hard the eyes are to read."""
    points = np.array([face.points_px[:68, :2] for face in faces], float)
    lids_px = np.linalg.norm(points[:, _UPPER_LIDS] - points[:, _LOWER_LIDS], axis=2).mean(1)
    eye_px = np.linalg.norm(points[:, EYE_CORNERS[::2]] - points[:, EYE_CORNERS[1::2]], axis=2).max(1)
    return {"one": np.ones(len(faces)), "narrow": eye_px / np.maximum(lids_px, 0.1 * eye_px + 1e-6)}


def weighted_sum(terms: Mapping[str, Floats], weights: Mapping[str, float]) -> Floats:
    """Sum the terms that `weights` names."""
    return np.sum([weight * terms[name] for name, weight in weights.items()], axis=0)


def _read(
    labeler: GazeEstimator,
    crops: Sequence[Image],
    faces: Sequence[Face],
    head_poses: Floats,
    wanted: NDArray[np.bool_] | bool,
) -> GazeReading:
    """Run any labeler on those of the wanted faces that have landmarks."""
    count = len(crops)
    gaze, measured, opening, error_deg = np.zeros((count, 3)), np.zeros(count, bool), *np.full((2, count), np.nan)
    if at := np.flatnonzero(np.array([face.has_points for face in faces]) & wanted).tolist():
        batch = [crops[i] for i in at], [faces[i] for i in at], head_poses[at]
        if isinstance(labeler, ReadingGazeEstimator):
            gaze[at], measured[at], opening[at], error_deg[at] = labeler.read(*batch)
        else:
            gaze[at], measured[at] = labeler.estimate(*batch)
            error_deg[at] = weighted_sum(landmark_flaws(batch[1]), ERROR_BY_LANDMARK_FLAW_DEG)
    return GazeReading(gaze, measured & np.isfinite(gaze).all(1), opening, error_deg)
