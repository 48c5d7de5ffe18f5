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
from avgaze.labelers.geometry import degrees_between_poses, mirror_pose, turn_deg
from avgaze.labelers.key_frames import Between, Watched, key_frame_step, label_sparingly
from avgaze.labelers.refining import Located, miss, refine_landmarks, refine_with_starts, search_with_starts
from avgaze.labelers.roles import Labelers, SelfRatingHeadPoseEstimator

Clip = Sequence[Image]
T = TypeVar("T")

CONFIDENCE_REVISION = 3  # in the head-pose labeler's fingerprint; raise it when `find_confidence` changes

_FACE = Watched((6 / 32, 8 / 32, 26 / 32, 28 / 32), 0.65)
_HALF_CONFIDENCE_DEG = 8
_USUAL_GAP_DEG = 1.5  # between a sure face's pose and its mirror image's
_SAME_CROP = 0.01  # of its side
_SETTLED_MISS = 0.75  # up to this, another pass on a sure face makes it no more exact
_PLAINLY_THERE = 0.95
_MOST_ERROR_WITHOUT_LANDMARKS_DEG = 10
_PROFILE_DEG = (45, 105)  # a face that is lost at a smaller turn is covered; at a larger one it is out of sight
# For each of the 68 landmarks, the one that takes its place in a mirror.
_TWINS = [
    *range(16, -1, -1),  # jaw
    *range(26, 16, -1),  # brows
    *(27, 28, 29, 30, 35, 34, 33, 32, 31),  # nose
    *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
    *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55, 64, 63, 62, 61, 60, 67, 66, 65),  # lips
]


def find_anchors(labelers: Labelers, clips: Sequence[Clip]) -> list[Located]:
    """Locate the face in each clip's middle frame, from the crop's rule alone. A guide does it wherever it can."""
    crops = middles(clips)
    regions = [cropped_region(len(crop)) for crop in crops]
    anchors = search_with_starts(labelers.guide or labelers.landmarks, crops, regions)
    lost = [i for i, anchor in enumerate(anchors) if labelers.guide and not anchor.face.found]
    found = refine_with_starts(labelers.landmarks, [crops[i] for i in lost], [regions[i] for i in lost])
    for i, anchor in zip(lost, found, strict=True):
        anchors[i] = anchor
    return anchors


def find_landmarks(
    labelers: Labelers, clips: Sequence[Clip], anchors: Sequence[Located] | None = None
) -> list[list[Face]]:
    """Locate the face in every frame of each clip. Give the result of `find_anchors` if it is at hand."""
    anchors = find_anchors(labelers, clips) if anchors is None else anchors
    crops, spans = flatten(clips), spans_of(clips)
    # All frames start from one region, so that the differences between them are the head's own.
    regions: list[Region] = []
    known: dict[int, Face] = {}
    for span, (face, start) in zip(spans, anchors, strict=True):
        if _is_sure(labelers, face) and miss(start, face.region()) <= _SETTLED_MISS:
            known[(span.start + span.stop) // 2] = face
        else:
            start = face.region()
        regions += [start] * (span.stop - span.start)

    def locate(at: list[int]) -> list[Face]:
        new = [i for i in at if i not in known]
        found = refine_landmarks(labelers.landmarks, [crops[i] for i in new], [regions[i] for i in new])
        known.update(zip(new, found, strict=True))
        return [known[i] for i in at]

    faces = label_sparingly(crops, spans, key_frame_step(labelers.landmarks), _FACE, locate, _face_between)
    return [faces[span] for span in spans]


def _is_sure(labelers: Labelers, face: Face) -> bool:
    """Whether the landmarker found this face beyond doubt. Only a built-in one says from which presence that is."""
    return face.presence >= getattr(labelers.landmarks, "sure_presence", math.inf)


def _face_between(before: Face, after: Face, between: Between) -> Face | None:
    presence = min(before.presence, after.presence)
    points_px = before.points_px + np.float32(between.share) * (after.points_px - before.points_px)
    return Face(points_px, presence) if presence >= _PLAINLY_THERE else None


def find_head_pose(labelers: Labelers, clips: Sequence[Clip], faces: Sequence[Sequence[Face]]) -> list[Floats]:
    """Estimate head pose: frames × 6 for each clip, unsmoothed, and NaN where the labeler saw no face."""
    if labelers.pose_first:
        return find_head_pose_first(labelers, clips, find_anchors(labelers, clips))
    return _estimate_head_pose(labelers, clips, faces)


def find_head_pose_first(labelers: Labelers, clips: Sequence[Clip], anchors: Sequence[Located]) -> list[Floats]:
    """Give the answer of `find_head_pose` before there are landmarks, for labelers that have `pose_first`."""
    faces = [[anchor.face] * len(clip) for clip, anchor in zip(clips, anchors, strict=True)]
    return _estimate_head_pose(labelers, clips, faces)


def _estimate_head_pose(labelers: Labelers, clips: Sequence[Clip], faces: Sequence[Sequence[Face]]) -> list[Floats]:
    crops, seen = flatten(clips), flatten(faces)
    poses = np.full((len(crops), 6), np.nan)
    needs_no_points = isinstance(labelers.head_pose, SelfRatingHeadPoseEstimator)
    if tried := [i for i, face in enumerate(seen) if needs_no_points or face.has_points]:
        poses[tried] = labelers.head_pose.estimate([crops[i] for i in tried], [seen[i] for i in tried])
    return [poses[span] for span in spans_of(clips)]


def without_lost_landmarks(
    labelers: Labelers, clips: Sequence[Clip], faces: Sequence[Sequence[Face]], head_poses: Sequence[Floats]
) -> tuple[list[list[Face]], list[Floats]]:
    """Return the faces and poses to store. They change only if the head-pose labeler can do without landmarks.

    A lost face's points then become NaN, and so does its pose, unless the labeler sees a face itself and is sure.
    """
    new_faces, new_poses = [list(seen) for seen in faces], [pose.copy() for pose in head_poses]
    if isinstance(labelers.head_pose, SelfRatingHeadPoseEstimator):
        for clip, seen, poses in zip(clips, new_faces, new_poses, strict=True):
            lost = [i for i, face in enumerate(seen) if not face.found]
            errors_deg = labelers.head_pose.expected_error_deg([clip[i] for i in lost], [seen[i] for i in lost])
            for i, error_deg in zip(lost, errors_deg, strict=True):
                seen[i] = replace(seen[i], points_px=np.full_like(seen[i].points_px, np.nan))
                if error_deg > _MOST_ERROR_WITHOUT_LANDMARKS_DEG:
                    poses[i] = np.nan
    return new_faces, new_poses


def shows_face(face: Face, head_pose: Floats) -> bool:
    """Tell from a frame's stored labels whether it shows a face: one with landmarks, or a profile without them."""
    if face.has_points or face.found:
        return face.has_points and face.found
    return bool(_PROFILE_DEG[0] <= turn_deg(head_pose) <= _PROFILE_DEG[1])


def find_confidence(
    labelers: Labelers, clips: Sequence[Clip], faces: Sequence[Sequence[Face]], head_poses: Sequence[Floats]
) -> list[float]:
    """Rate each middle frame's head pose.

    Unless the labeler rates itself, it is asked again about the mirror image. If it reads only landmarks, that is not
    needed where they are sure and agree with those by which the crop was cut.
    """
    if not clips:
        return []
    crops, seen, labeler = middles(clips), middles(faces), labelers.head_pose
    if isinstance(labeler, SelfRatingHeadPoseEstimator):
        return confidence_of(labeler.expected_error_deg(crops, seen)).tolist()
    poses = np.array([pose[len(pose) // 2] for pose in head_poses])
    gap_deg, doubt = np.full(len(crops), _USUAL_GAP_DEG), 1 - np.array([face.presence for face in seen])
    at = list(range(len(crops)))
    if getattr(labeler, "reads_only_landmarks", False):
        at = [i for i in at if not (_is_sure(labelers, seen[i]) and _gives_its_crop(seen[i], len(crops[i])))]
    if at:
        flipped, mirrored = locate_in_mirror(labelers, [crops[i] for i in at], [seen[i] for i in at])
        gap_deg[at] = degrees_between_poses(poses[at], mirror_pose(labeler.estimate(flipped, mirrored)))
        doubt[at] = np.maximum(doubt[at], [1 - face.presence for face in mirrored])
    by_turn_deg = (turn_deg(poses) / 40) ** 2 + (turn_deg(poses) - 45).clip(0) / 6
    return confidence_of(1.5 + 0.3 * gap_deg + by_turn_deg + 30 * doubt).tolist()  # fitted on AFLW2000


def _gives_its_crop(face: Face, side_px: int) -> bool:
    """Whether the crop's rule, applied to the landmarks in a crop, gives that same crop."""
    return bool(np.abs(np.subtract(face.crop_box_px(), (0, 0, side_px, side_px))).max() <= _SAME_CROP * side_px)


def confidence_of(error_deg: Floats) -> Floats:
    """Turn expected errors into confidences: 0.9 for about 3°, 0.5 for 8°, and 0 for NaN."""
    return np.nan_to_num(1 / (1 + (error_deg / _HALF_CONFIDENCE_DEG) ** 2))


def locate_in_mirror(
    labelers: Labelers, crops: Sequence[Image], faces: Sequence[Face]
) -> tuple[list[Image], list[Face]]:
    """Flip the crops left to right, and locate their faces again. A costly landmarker's are only reflected."""
    flipped = [cv2.flip(crop, 1).astype(np.uint8, copy=False) for crop in crops]
    tried = [] if labelers.guide else [i for i, face in enumerate(faces) if face.has_points]
    regions = [_mirrored(faces[i].region(), len(crops[i])) for i in tried]
    found = dict(zip(tried, labelers.landmarks.locate([flipped[i] for i in tried], regions), strict=True))
    return flipped, [found.get(i) or _reflected(faces[i], len(crop)) for i, crop in enumerate(flipped)]


def cropped_region(side_px: int) -> Region:
    """Where the crop's rule puts an upright face."""
    return Region((0.24 * side_px, 0.31 * side_px, 0.76 * side_px, 0.83 * side_px))


def _mirrored(region: Region, width_px: int) -> Region:
    x0, y0, x1, y1 = region.box_px
    return replace(region, box_px=(width_px - x1, y0, width_px - x0, y1), roll_rad=-region.roll_rad)


def _reflected(face: Face, width_px: int) -> Face:
    points = face.points_px[_TWINS]
    points[:, 0] = width_px - points[:, 0]
    return Face(points, face.presence)


def middles(nested: Sequence[Sequence[T]]) -> list[T]:
    """Take the middle item of each clip."""
    return [items[len(items) // 2] for items in nested]


def flatten(nested: Sequence[Sequence[T]]) -> list[T]:
    """Join the items of all clips into one batch."""
    return list(itertools.chain.from_iterable(nested))


def spans_of(clips: Sequence[Sequence[object]]) -> list[slice]:
    """Return where each clip lies in a flattened batch."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(map(len, clips), initial=0))]
