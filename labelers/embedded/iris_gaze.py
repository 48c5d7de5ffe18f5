"""Gaze from where the irises lie on a model of the eyeballs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labelers.embedded.face_mesh import FaceMesh
from labelers.embedded.network import Network, points_in_image
from labelers.embedded.weights import IRIS_FILE
from labelers.faces import EYE_CORNERS, Face, Floats, Image
from labelers.geometry import rotation_matrix, unit
from labelers.patches import patch_to_image


class IrisGaze:
    REVISION = 1

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._mesh = FaceMesh(files)
        self._network = Network(files[IRIS_FILE])

    def estimate(
        self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        corners = self._mesh.points_of(crops, faces)[:, EYE_CORNERS].reshape(-1, 2, 3)
        across = corners[:, 1] - corners[:, 0]
        width = np.linalg.norm(across, axis=1)
        places = np.c_[corners.mean(1)[:, :2], 2.3 * width, np.arctan2(across[:, 1], across[:, 0])].tolist()
        patches = np.array([patch_to_image(x, y, s, r, 64, i % 2 == 1) for i, (x, y, s, r) in enumerate(places)])
        _, iris = self._network.run([crop for crop in crops for _ in range(2)], patches)
        pupil = points_in_image(iris.reshape(-1, 5, 3), patches)[:, 0]
        offset = ((pupil - corners.mean(1)[:, :2]) / width[:, None]).reshape(-1, 2, 2).mean(1)
        flat = (offset - (rotation_matrix(head_poses) @ [0, -0.08, 0.25])[:, :2]) / 0.45
        depth = np.sqrt((1 - (flat**2).sum(1)).clip(0.05))
        return unit(np.c_[flat, -depth]), np.ones(len(crops), bool)
