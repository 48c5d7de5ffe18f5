"""ETH-XGaze's normalisation: a virtual camera that looks straight at a level face from 600 mm.

Pixel coordinates here are OpenCV's, which count from the centre of the first pixel. Functions take N faces.
"""

import numpy as np

from avgaze.labelers.faces import EYE_CORNERS, Floats
from avgaze.labelers.geometry import gaze_from_angles, rotation_matrix, rotation_vector, unit

LANDMARKS = [*EYE_CORNERS, 31, 35]  # and the wings of the nose
FACE_MODEL_MM = np.array(
    [
        (-46.5095, -38.3271, 36.4160),
        (-17.7607, -32.5852, 29.0762),
        (18.0439, -30.9568, 29.0630),
        (44.7376, -34.1079, 36.7324),
        (-10.6117, 12.9583, 21.6228),
        (11.2896, 13.8642, 21.8379),
    ]
)
_CENTRE_MM = (FACE_MODEL_MM[:4].mean(0) + FACE_MODEL_MM[4:].mean(0)) / 2

PATCH_PX = 224
_FOCAL_PX = 960
_DISTANCE_MM = 600
_VIRTUAL_CAMERA = np.array([[_FOCAL_PX, 0, PATCH_PX / 2], [0, _FOCAL_PX, PATCH_PX / 2], [0, 0, 1]])

# How far the fit trusts each of its two sources.
_LANDMARK_ERROR_MM = 2.0
_HEAD_POSE_ERROR_RAD = np.radians(5)
_FIT_STEPS = 4


def fit_face(landmarks_px: Floats, cameras: Floats, head_rotations: Floats) -> tuple[Floats, Floats]:
    """The face model's rotations, and its centres in mm, from N × 6 × 2 landmarks and a prior for each rotation.

    Six points that lie nearly in a plane fix roll and position well, but leave pitch and yaw loose by 10° on a
    small frontal face. So this is PnP with one more term, which holds the rotation near the known head pose.
    """
    seen = (landmarks_px - cameras[:, None, :2, 2]) / cameras[:, None, [0, 1], [0, 1]]
    rotations, model = head_rotations, FACE_MODEL_MM - _CENTRE_MM
    # The start is the face as a distant camera would see it.
    flat = model @ rotations[:, :2].swapaxes(1, 2)
    depth = _spread(flat) / np.maximum(_spread(seen), 1e-6)
    centres = np.c_[seen.mean(1) * depth[:, None] - flat.mean(1), depth]
    weight, hold = depth[:, None, None] / _LANDMARK_ERROR_MM, np.eye(3, 6) / _HEAD_POSE_ERROR_RAD
    for _ in range(_FIT_STEPS):  # Gauss-Newton, on a small turn and a shift
        arms = model @ rotations.swapaxes(1, 2)
        points = arms + centres[:, None]
        projected = points[..., :2] / points[..., 2:]
        by_shift = (np.eye(2, 3) - projected[..., None] * [0, 0, 1]) / points[..., 2, None, None]
        slopes = np.concatenate([np.cross(arms[:, :, None], by_shift), by_shift], -1).reshape(-1, 12, 6) * weight
        misses = (seen - projected).reshape(-1, 12, 1) * weight
        drift = rotation_vector(head_rotations @ rotations.swapaxes(1, 2))[..., None] / _HEAD_POSE_ERROR_RAD
        across = slopes.swapaxes(1, 2)
        step = np.linalg.solve(across @ slopes + hold.T @ hold + 1e-9 * np.eye(6), across @ misses + hold.T @ drift)
        rotations, centres = rotation_matrix(step[:, :3, 0]) @ rotations, centres + step[:, 3:, 0]
    return rotations, centres


def virtual_cameras(cameras: Floats, rotations: Floats, centres_mm: Floats) -> tuple[Floats, Floats]:
    """The rotations from each real camera to the virtual one, and the warps from image to patch."""
    forward = unit(centres_mm)
    down = unit(np.cross(forward, rotations[..., 0]))
    turns = np.stack([np.cross(down, forward), down, forward], 1)
    scaled = turns.copy()
    scaled[:, 2] *= _DISTANCE_MM / np.linalg.norm(centres_mm, axis=1, keepdims=True)
    return turns, _VIRTUAL_CAMERA @ scaled @ np.linalg.inv(cameras)


def patch_to_crop(warps: Floats) -> Floats:
    """Invert the warps of `virtual_cameras`, and put them in continuous pixel coordinates, as a network takes them."""
    to_opencv = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    return (np.linalg.inv(warps @ to_opencv) @ to_opencv).astype(np.float32)


def gaze_in_camera(pitch_yaw_rad: Floats, turns: Floats) -> Floats:
    """Convert a network's angles to unit vectors. Its (0, 0) looks into the lens, wherever the face is."""
    return (gaze_from_angles(np.degrees(pitch_yaw_rad))[:, None] @ turns)[:, 0]


def _spread(points: Floats) -> Floats:
    return np.sqrt(points.var(1).sum(-1))
