"""Gaze from where the irises lie on a model of the eyeballs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.embedded.eyes import Eyes, read_eyes
from avgaze.labelers.embedded.face_mesh import FaceMesh, lost_by_mesh
from avgaze.labelers.embedded.network import Network
from avgaze.labelers.embedded.weights import IRIS_FILE
from avgaze.labelers.faces import Face, Floats, Image
from avgaze.labelers.geometry import rotation_matrix, rotation_to_ray, unit

# Seen along the ray to it, gaze is the iris's offset from the eyeball's centre over the eyeball's radius, and the
# centre is fixed in the head. So gaze is linear in the eye's offsets and the head's axes. Each pair is (across, down),
# fitted on Columbia Gaze and checked on speakers who address the lens. Up and down, the lids show more than the iris.
_IRIS_GAIN = (3.1, 1.7)
_LID_GAIN = (0.0, 6.4)
_CORNER_GAIN = (0.65, 1.2)
_EYEBALL_BEHIND = (0.72, 0.2)
_EYEBALL_ABOVE = 0.37
_EYEBALL_OUTWARD = 0.1
_MIN_FORWARD = 0.25  # a sphere's rim magnifies noise without bound

# The nose hides the far eye between these turns of the head; past the last, the near one is seen edge on.
_FAR_EYE_FADES_DEG = (25.0, 45.0)
_MAX_TURN_DEG = 70.0
_MIN_OPENING = 0.19
_MIN_CONTRAST = 0.08
# Some open eyes are as narrow as others in mid-blink. What tells them apart is a clear iris.
_MIN_NARROW_OPENING = 0.17
_MIN_NARROW_CONTRAST = 0.3


class IrisGaze:
    """The embedded gaze labeler."""

    revision = 1

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._mesh = FaceMesh(files)
        self._network = Network(files[IRIS_FILE])

    def estimate(
        self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Estimate gaze from the eyes that are visible and open."""
        if not crops:
            return np.empty((0, 3)), np.empty(0, bool)
        meshes = self._mesh.meshes_of(crops, faces)
        rolls_rad = np.array([mesh.roll_rad for mesh in meshes])
        sizes_px = np.array([crop.shape[1::-1] for crop in crops])
        rays = np.c_[[mesh.centre_px for mesh in meshes] - sizes_px / 2, sizes_px.sum(1)]
        # The view looks along the ray to the face, and is rolled with it.
        view = rotation_to_ray(rays) @ rotation_matrix(rolls_rad[:, None] * [0, 0, 1])
        head = view.swapaxes(1, 2) @ rotation_matrix(head_poses)

        weights = _visibility(head)
        eyes = read_eyes(self._network, crops, np.array([m.points_px for m in meshes], float), rolls_rad, weights > 0)
        weights *= eyes.contrast >= _MIN_CONTRAST
        seen = weights.sum(1) >= 1
        weights /= weights.sum(1, keepdims=True).clip(1)
        clear = (weights * eyes.contrast).sum(1) >= _MIN_NARROW_CONTRAST
        wide_enough = (weights * eyes.opening).sum(1) >= np.where(clear, _MIN_NARROW_OPENING, _MIN_OPENING)
        measured = seen & wide_enough & ~lost_by_mesh(faces, meshes)

        sideways = (weights[..., None] * _sideways_gaze(eyes, head)).sum(1)
        forward = np.sqrt((1 - (sideways**2).sum(1)).clip(_MIN_FORWARD**2))
        return (view @ unit(np.c_[sideways, -forward])[..., None])[..., 0], measured


def _visibility(head: Floats) -> Floats:
    """Faces × 2 eyes, 0..1. Nothing is visible where the pose is NaN."""
    yaw_deg = np.degrees(np.arcsin(head[:, 0, 2].clip(-1, 1)))
    facing = head[:, 2, 2] > np.cos(np.radians(_MAX_TURN_DEG))
    return np.where(facing[:, None], np.interp(yaw_deg[:, None] * [1, -1], _FAR_EYE_FADES_DEG, (1, 0)), 0)


def _sideways_gaze(eyes: Eyes, head: Floats) -> Floats:
    """Faces × 2 eyes × (across, down)."""
    right, down, back = (head[:, None, :2, axis] for axis in range(3))
    eyeball = back * _EYEBALL_BEHIND - down * [0, _EYEBALL_ABOVE] + right * [[-_EYEBALL_OUTWARD], [_EYEBALL_OUTWARD]]
    return eyes.iris * _IRIS_GAIN + eyes.lids * _LID_GAIN + eyes.corners * _CORNER_GAIN - eyeball
