"""The faces on which a device is tried at start-up, and how far two sets of answers for them lie apart."""

import functools

import numpy as np
from skimage.data import astronaut

from avgaze.labelers.faces import Floats, Image
from avgaze.labelers.geometry import degrees_between, degrees_between_poses, gaze_from_angles
from avgaze.labelers.paper import Sample, landmarks, normalisation
from avgaze.labelers.paper.head_pose import POSE_DEVIATION, POSE_MEAN, pose_in_image
from avgaze.labelers.patches import cut_patch, patch_to_image

PATCH_PX = {"landmarks": landmarks.PATCH_PX, "gaze": normalisation.PATCH_PX}  # of the roles that take a warp

_CROPS = 16
_CROP_PX = 256
_FACE_IN_PHOTO_PX = (224, 116, 168)  # the centre and side of its crop
_FACE_IN_CROP_PX = (55, 33, 201, 219)  # as img2pose draws it
_PATCH_SIDE_IN_CROP_PX = {"landmarks": 273, "gaze": 156}
_FACE_RADIUS_PX = 62  # in FAN's patch


@functools.cache
def trial_crops() -> list[Image]:
    """Crops of scikit-image's portrait, which differ in place, size, roll, side and brightness."""
    photo, rng, crops = astronaut(), np.random.default_rng(0), []
    for index in range(_CROPS):
        x, y, side = _FACE_IN_PHOTO_PX + rng.uniform(-1, 1, 3) * (6, 6, 12)
        to_photo = patch_to_image(x, y, side, rng.uniform(-0.3, 0.3), _CROP_PX, mirror=index % 2 == 1)
        crops.append((cut_patch(photo, to_photo, _CROP_PX) * rng.uniform(0.4, 1)).astype(np.uint8))
    return crops


def trial_samples(role: str) -> list[Sample]:
    """The trial's crops, as a network of this role takes them."""
    if role == "detector":
        return [(crop,) for crop in trial_crops()]
    if role == "head_pose":
        return [(crop, np.array(_FACE_IN_CROP_PX, np.float32)) for crop in trial_crops()]
    to_crop = patch_to_image(_CROP_PX / 2, _CROP_PX / 2, _PATCH_SIDE_IN_CROP_PX[role], 0, PATCH_PX[role])
    return [(crop, np.vstack([to_crop, (0, 0, 1)]).astype(np.float32)) for crop in trial_crops()]


def gap_deg(role: str, ours: Floats, theirs: Floats) -> float:
    """The largest angle between two sets of a network's answers. It is NaN if either lacks an answer.

    A shift of the landmarks counts as the turn of the head that would move them as far, on average. A shift of the
    head counts as seen from the camera.
    """
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return np.nan
    if role == "gaze":
        gaps = degrees_between(*(gaze_from_angles(np.degrees(angles)) for angles in (ours, theirs)))
    elif role == "landmarks":
        gaps = np.degrees(np.linalg.norm((ours - theirs)[..., :2], axis=2).mean(1) / _FACE_RADIUS_PX)
    else:
        a, b = (pose_in_image(x[:, :6] * POSE_DEVIATION + POSE_MEAN, x[:, 6:10], x[:, 10:]) for x in (ours, theirs))
        shifts = np.linalg.norm((a - b)[:, 3:], axis=1) / np.linalg.norm(a[:, 3:], axis=1)
        gaps = np.maximum(degrees_between_poses(a, b), np.degrees(shifts))
    return float(gaps.max())
