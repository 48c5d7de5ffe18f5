"""Head pose as the rigid motion that best lays a mean face over the mesh."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from avgaze.labelers.embedded.face_mesh import VERTICES, FaceMesh, lost_by_mesh
from avgaze.labelers.faces import Face, Floats, Image
from avgaze.labelers.geometry import rotation_matrix, rotation_to_ray, rotation_vector

# The mesh's mean shape at places that speech does not move, in img2pose's units, from between the outer eye
# corners. Keys are a vertex at the image's left and its twin.
_HALF_FACE = {
    (10, 10): (0, -0.49, -0.15),
    (168, 168): (0, -0.04, -0.20),
    (4, 4): (0, 0.29, -0.42),
    (2, 2): (0, 0.41, -0.26),
    (67, 297): (-0.32, -0.46, -0.07),
    (54, 284): (-0.54, -0.31, 0.14),
    (33, 263): (-0.415, 0, 0),
    (133, 362): (-0.16, 0.02, -0.05),
    (98, 327): (-0.15, 0.39, -0.19),
    (50, 280): (-0.44, 0.29, -0.06),
    (116, 345): (-0.57, 0.16, 0.11),
    (127, 356): (-0.62, 0.06, 0.45),
    (93, 323): (-0.61, 0.32, 0.49),
    (58, 288): (-0.55, 0.60, 0.40),
}
_EYES_FROM_ORIGIN = (0, -0.38, -0.30)  # img2pose's origin lies inside the head
_FACE = {v: (side * x, y, z) for pair, (x, y, z) in _HALF_FACE.items() for v, side in zip(pair, (1, -1), strict=True)}
_RIGID = [VERTICES.index(vertex) for vertex in _FACE]
_CENTROID = np.mean(list(_FACE.values()), 0) + _EYES_FROM_ORIGIN
_LEVEL = rotation_matrix([np.radians(1.5), 0, 0])  # makes zero pitch AFLW2000's
_SHAPE = (np.array(list(_FACE.values())) + _EYES_FROM_ORIGIN - _CENTROID) @ _LEVEL.T

# Towards profile the mesh turns less than the head does. Measured on AFLW2000.
_TRUE_YAW_UP_TO_RAD = np.radians(33)
_YAW_SHORTFALL = 0.4
_MOST_YAW_ADDED_RAD = np.radians(13)


class MeshFit:
    """The embedded head-pose labeler."""

    revision = 2
    reads_only_landmarks = True

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._mesh = FaceMesh(files)

    def estimate(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Fit a pose to each face's mesh, which is found here if the face came from another landmarker."""
        if not crops:
            return np.empty((0, 6))
        meshes = self._mesh.meshes_of(crops, faces)
        points_px = np.array([mesh.points_px for mesh in meshes], float)
        poses = fit_pose(points_px, np.array([crop.shape[1::-1] for crop in crops], float))
        poses[lost_by_mesh(faces, meshes)] = np.nan
        return poses


def fit_pose(points_px: Floats, sizes_px: Floats) -> Floats:
    """Fit N × 6 poses to N meshes, given the width and height of their crops."""
    rigid = points_px[:, _RIGID]
    centre = rigid.mean(1)
    left, spread, right = np.linalg.svd((rigid - centre[:, None]).swapaxes(1, 2) @ _SHAPE)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    px_per_unit = np.maximum(spread.sum(1, keepdims=True) / (_SHAPE**2).sum(), 1e-6)
    position = np.hstack([centre[:, :2] - sizes_px / 2, sizes_px.sum(1, keepdims=True)]) / px_per_unit
    # The network sees the face along the ray to it, not along the crop's axis.
    rotation = rotation_to_ray(position) @ _turned_further(left @ right)
    return np.hstack([rotation_vector(rotation), position - rotation @ _CENTROID])


def _turned_further(rotation: Floats) -> Floats:
    """About the head's own upright axis, so that the answer does not depend on roll."""
    yaw = np.arctan2(-rotation[:, 2, 0], rotation[:, 2, 2])
    added = (_YAW_SHORTFALL * (abs(yaw) - _TRUE_YAW_UP_TO_RAD)).clip(0, _MOST_YAW_ADDED_RAD)
    return rotation @ rotation_matrix((np.sign(yaw) * added)[:, None] * [0, 1, 0])
