"""Landmarks with depth, from Face Mesh."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from labelers.embedded.network import Network, points_in_image, sigmoid
from labelers.embedded.weights import MESH_FILE
from labelers.faces import Face, Floats, Image, Region
from labelers.labelling import settle
from labelers.patches import patch_to_image

# The vertices that are kept: those nearest the 68 iBUG points, then some of the forehead and cheeks.
VERTICES = [
    *(127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356),  # jaw
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),  # brows
    *(168, 197, 5, 4, 98, 97, 2, 326, 327),  # nose
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),  # eyes
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87),  # lips
    *(10, 151, 67, 297, 54, 284, 162, 389, 116, 345, 50, 280),
]

# The network expects 1.5 × a face that includes the forehead, which a region leaves out.
_PATCH_SIDES = 1.65
_PATCH_RISE = 0.07


class FaceMesh:
    REVISION = 1

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._network = Network(files[MESH_FILE])

    def locate(self, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
        if not images:
            return []
        patches = np.array([self._patch(region) for region in regions])
        vertices, logits = self._network.run(images, patches)
        points = vertices.reshape(len(images), -1, 3)[:, VERTICES]
        points[..., :2] = points_in_image(points, patches)
        points[..., 2] *= np.hypot(patches[:, 0, :1], patches[:, 1, :1])
        return [Face(*face) for face in zip(points.astype(np.float32), sigmoid(logits[:, 0]).tolist(), strict=True)]

    def points_of(self, images: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """N × vertices × 3. The mesh is run only for faces that came from another landmarker."""
        points = [face.points_px for face in faces]
        foreign = [i for i, own in enumerate(points) if len(own) != len(VERTICES)]
        meshed = settle(self, [images[i] for i in foreign], [faces[i].region() for i in foreign])
        for i, face in zip(foreign, meshed, strict=True):
            points[i] = face.points_px
        return np.array(points, float).reshape(len(faces), len(VERTICES), 3)

    def _patch(self, region: Region) -> Floats:
        x0, y0, x1, y1 = region.box_px
        size, roll = max(x1 - x0, y1 - y0, 1.0), region.roll_rad
        x, y = (x0 + x1) / 2 + math.sin(roll) * _PATCH_RISE * size, (y0 + y1) / 2 - math.cos(roll) * _PATCH_RISE * size
        return patch_to_image(x, y, _PATCH_SIDES * size, roll, self._network.size)
