"""Rotations, directions and the crop's camera: x right, y down, z away from the lens.

Angles are as AFLW2000 reports them: pitch positive up, yaw positive to the image's left, roll positive clockwise.
Every function takes any leading axes.
"""

import numpy as np
from numpy.typing import ArrayLike

from avgaze.labelers.faces import Floats

OUTER_EYE_CORNERS_APART = 0.83  # defines img2pose's unit of length


def camera_matrix(width_px: float, height_px: float) -> Floats:
    """The crop's camera: focal length = width + height, principal point at the centre."""
    focal = width_px + height_px
    return np.array([[focal, 0, width_px / 2], [0, focal, height_px / 2], [0, 0, 1]])


def unit(vectors: ArrayLike) -> Floats:
    """Scale vectors to length 1."""
    vectors = np.asarray(vectors, float)
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(-1, keepdims=True)), 1e-12)


def rotation_matrix(pose: ArrayLike) -> Floats:
    """Convert rotation vectors, or poses, which begin with one, to … × 3 × 3 matrices."""
    vectors = np.asarray(pose, float)[..., :3]
    angle = np.sqrt((vectors * vectors).sum(-1))[..., None, None]
    cross = _cross_matrix(vectors)
    return np.eye(3) + np.sinc(angle / np.pi) * cross + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * (cross @ cross)


def rotation_vector(matrix: ArrayLike) -> Floats:
    """The inverse of `rotation_matrix`, with an angle of at most π."""
    m = np.asarray(matrix, float)
    trace = np.trace(m, axis1=-2, axis2=-1)
    # Each row is a multiple of the quaternion (x, y, z, w); the one with the largest diagonal is the most exact.
    rows = np.empty((*m.shape[:-2], 4, 4))
    rows[..., :3, :3] = m + m.swapaxes(-1, -2) + (1 - trace)[..., None, None] * np.eye(3)
    rows[..., 3, :3] = rows[..., :3, 3] = m[..., [2, 0, 1], [1, 2, 0]] - m[..., [1, 2, 0], [2, 0, 1]]
    rows[..., 3, 3] = 1 + trace
    best = np.diagonal(rows, axis1=-2, axis2=-1).argmax(-1)
    quaternion = unit(np.take_along_axis(rows, best[..., None, None], -2)[..., 0, :])
    axis, w = quaternion[..., :3], quaternion[..., 3:]
    half_angle = np.arctan2(np.sqrt((axis * axis).sum(-1, keepdims=True)), abs(w))
    return np.where(w < 0, -2, 2) * axis / np.sinc(half_angle / np.pi)


def rotation_to_ray(rays: ArrayLike) -> Floats:
    """The least rotation that takes the optical axis to each ray: from what is seen along it, to the camera."""
    rays = unit(rays)
    cross = _cross_matrix(rays[..., [1, 0, 2]] * [-1, 1, 0])
    return np.eye(3) + cross + cross @ cross / (1 + rays[..., 2, None, None])


def head_direction(pose: ArrayLike) -> Floats:
    """The unit vector along which the head faces."""
    return -rotation_matrix(pose)[..., 2]


def turn_deg(pose: ArrayLike) -> Floats:
    """The angle by which the head faces away from the lens."""
    return degrees_between(head_direction(pose), (0, 0, -1))


def head_angles_deg(pose: ArrayLike) -> Floats:
    """Convert head poses (… × 6) to pitch, yaw and roll in degrees (… × 3).

    Pitch is positive up, yaw positive to the image's left, and roll positive clockwise. Zero faces the lens.
    Rotation vectors (… × 3) will do too. Raises ValueError for any other shape.
    """
    m = rotation_matrix(_ending_in(pose, (6, 3), "head poses of 6 numbers, or rotation vectors of 3"))
    pitch, roll = np.arctan2(m[..., 1, 2], m[..., 2, 2]), -np.arctan2(m[..., 0, 1], m[..., 0, 0])
    return np.degrees(np.stack([pitch, np.arcsin(m[..., 0, 2].clip(-1, 1)), roll], -1))


def rotation_from_head_angles(pitch_yaw_roll_deg: ArrayLike) -> Floats:
    """The rotation vectors that `head_angles_deg` reads as these angles."""
    steps = rotation_matrix(np.radians(pitch_yaw_roll_deg)[..., None] * np.diag([-1, 1, 1]))
    return rotation_vector(steps[..., 0, :, :] @ steps[..., 1, :, :] @ steps[..., 2, :, :])


def gaze_angles_deg(gaze: ArrayLike) -> Floats:
    """Convert gaze vectors (… × 3) to pitch and yaw in degrees (… × 2).

    Pitch is positive up, and yaw positive to the image's left. Zero looks into the lens, along −z.
    Raises ValueError for any other shape.
    """
    x, y, z = np.moveaxis(unit(_ending_in(gaze, (3,), "gaze vectors of 3 numbers")), -1, 0)
    return np.degrees(np.stack([np.arcsin(-y.clip(-1, 1)), np.arctan2(-x, -z)], -1))


def gaze_from_angles(pitch_yaw_deg: ArrayLike) -> Floats:
    """Convert pitch and yaw in degrees to unit gaze vectors: the inverse of `gaze_angles_deg`."""
    pitch, yaw = np.moveaxis(np.radians(pitch_yaw_deg), -1, 0)
    return -np.stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)], -1)


def degrees_between(a: ArrayLike, b: ArrayLike) -> Floats:
    """The angle between directions."""
    return np.degrees(np.arccos((unit(a) * unit(b)).sum(-1).clip(-1, 1)))


def degrees_between_poses(a: ArrayLike, b: ArrayLike) -> Floats:
    """The angle of the rotation that takes one head to the other."""
    trace = (rotation_matrix(a) * rotation_matrix(b)).sum((-2, -1))
    return np.degrees(np.arccos(((trace - 1) / 2).clip(-1, 1)))


def mirror_pose(pose: ArrayLike) -> Floats:
    """The pose, or rotation vector, in the image flipped left to right."""
    pose = np.asarray(pose, float)
    return pose * [1, -1, -1, -1, 1, 1][: pose.shape[-1]]


def mirror_gaze(gaze: ArrayLike) -> Floats:
    """The gaze in the image flipped left to right."""
    return np.asarray(gaze, float) * [-1, 1, 1]


def _ending_in(values: ArrayLike, sizes: tuple[int, ...], what: str) -> Floats:
    array = np.asarray(values, float)
    if not array.ndim or array.shape[-1] not in sizes:
        raise ValueError(f"The last axis must hold {what}, but the shape is {array.shape}.")
    return array


def _cross_matrix(vectors: Floats) -> Floats:
    return vectors[..., [[0, 2, 1], [2, 0, 0], [1, 0, 0]]] * [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]
