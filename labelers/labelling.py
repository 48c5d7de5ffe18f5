"""From crops to labels, with any labelers. Build, relabel and label all come through here.

A clip is a sequence of square crops whose middle one was cut by `Face.crop_box_px`, so the place and size of its
face are known and no detector is needed. Batches span clips, and no answer depends on the other clips.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import cv2
import numpy as np

from avgaze.labelers.faces import Face, Floats, Image, Region
from avgaze.labelers.geometry import degrees_between, degrees_between_poses, head_direction, mirror_pose
from avgaze.labelers.roles import Labelers, Landmarker

Clip = Sequence[Image]
T = TypeVar("T")

CONFIDENCE_REVISION = 1  # in the head-pose labeler's fingerprint; raise it when `find_confidence` changes

_MAX_PASSES = 3
_CONVERGED_SHIFT = 0.12  # of the face's size
_CONVERGED_SCALE = 0.15
_CONVERGED_ROLL_RAD = math.radians(12)
_OTHER_ROLLS_RAD = np.radians([-70, 70, 180]).tolist()
_DOUBTFUL = 0.999
_SURE = 0.99999


def refine_landmarks(landmarker: Landmarker, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
    """Locate landmarks from rough regions, and again for each face that turns out to lie elsewhere."""
    faces: dict[int, Face] = {}
    pending = dict(enumerate(regions))
    for _ in range(_MAX_PASSES):
        if not pending:
            break
        found = dict(zip(pending, landmarker.locate([images[i] for i in pending], list(pending.values())), strict=True))
        faces |= found
        pending = {i: region for i, face in found.items() if _moved(pending[i], region := face.region())}
    return list(faces.values())


def search(landmarker: Landmarker, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
    """Locate landmarks where the roll is unknown: a doubtful face is also tried on each side and upside down."""
    faces = refine_landmarks(landmarker, images, regions)
    tries = [(i, roll) for i, face in enumerate(faces) if face.presence < _DOUBTFUL for roll in _OTHER_ROLLS_RAD]
    rolled = [replace(regions[i], roll_rad=regions[i].roll_rad + roll) for i, roll in tries]
    for (i, _), face in zip(tries, refine_landmarks(landmarker, [images[i] for i, _ in tries], rolled), strict=True):
        # A wrong roll often scores well too, so only a sure answer may overrule the upright one.
        if face.presence > max(_SURE, faces[i].presence):
            faces[i] = face
    return faces


def find_landmarks(labelers: Labelers, clips: Sequence[Clip]) -> list[list[Face]]:
    """Locate the face in every frame of each clip."""
    crops = middles(clips)
    anchors = search(labelers.landmarks, crops, [_cropped_region(len(crop)) for crop in crops])
    # All frames start from one region, so that the differences between them are the head's own.
    regions = [region for clip, face in zip(clips, anchors, strict=True) for region in [face.region()] * len(clip)]
    faces = refine_landmarks(labelers.landmarks, flatten(clips), regions)
    return [faces[span] for span in spans_of(clips)]


def find_head_pose(labelers: Labelers, clips: Sequence[Clip], faces: Sequence[Sequence[Face]]) -> list[Floats]:
    """Estimate head pose: frames × 6 for each clip, unsmoothed, and NaN where the labeler saw no face."""
    if not clips:
        return []
    poses = labelers.head_pose.estimate(flatten(clips), flatten(faces))
    return [poses[span] for span in spans_of(clips)]


def find_confidence(
    labelers: Labelers, clips: Sequence[Clip], faces: Sequence[Sequence[Face]], head_poses: Sequence[Floats]
) -> list[float]:
    """Rate each middle frame's head pose from 0 to 1: 0.9 expects an error of about 3°, and 0.5 one of 8°."""
    if not clips:
        return []
    crops, seen, poses = middles(clips), middles(faces), np.array([pose[len(pose) // 2] for pose in head_poses])
    mirrors = [cv2.flip(crop, 1).astype(np.uint8, copy=False) for crop in crops]
    regions = [_mirrored(face.region(), len(crop)) for crop, face in zip(crops, seen, strict=True)]
    seen_mirrored = labelers.landmarks.locate(mirrors, regions)
    mirror_gap_deg = degrees_between_poses(poses, mirror_pose(labelers.head_pose.estimate(mirrors, seen_mirrored)))
    turn_deg = degrees_between(head_direction(poses), (0, 0, -1))
    doubt = 1 - np.minimum([face.presence for face in seen], [face.presence for face in seen_mirrored])
    expected_error_deg = 1.5 + 0.3 * mirror_gap_deg + (turn_deg / 40) ** 2 + 30 * doubt  # fitted on AFLW2000
    return np.nan_to_num(1 / (1 + (expected_error_deg / 8) ** 2)).tolist()


def _cropped_region(side_px: int) -> Region:
    """Where the crop's rule puts an upright face."""
    return Region((0.24 * side_px, 0.31 * side_px, 0.76 * side_px, 0.83 * side_px))


def _mirrored(region: Region, width_px: int) -> Region:
    x0, y0, x1, y1 = region.box_px
    return replace(region, box_px=(width_px - x1, y0, width_px - x0, y1), roll_rad=-region.roll_rad)


def _moved(before: Region, after: Region) -> bool:
    return (
        math.dist(before.centre_px, after.centre_px) > _CONVERGED_SHIFT * after.size_px
        or abs(math.log(before.size_px / after.size_px)) > _CONVERGED_SCALE
        or abs(math.remainder(before.roll_rad - after.roll_rad, math.tau)) > _CONVERGED_ROLL_RAD
    )


def middles(nested: Sequence[Sequence[T]]) -> list[T]:
    """Take the middle item of each clip."""
    return [items[len(items) // 2] for items in nested]


def flatten(nested: Sequence[Sequence[T]]) -> list[T]:
    """Join the items of all clips into one batch."""
    return list(itertools.chain.from_iterable(nested))


def spans_of(clips: Sequence[Clip]) -> list[slice]:
    """Return where each clip lies in a flattened batch."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(map(len, clips), initial=0))]
