"""Landmarks with depth, from Face Mesh."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.embedded.network import Network, sigmoid
from avgaze.labelers.embedded.weights import MESH_FILE
from avgaze.labelers.faces import Face, Floats, Image, Region
from avgaze.labelers.patches import patch_to_image
from avgaze.labelers.refining import SURE_PRESENCE, refine_landmarks

# The vertices that are kept: those nearest the 68 iBUG points, then some of the forehead and cheeks.
VERTICES = [
    *(127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356),  # jaw
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),  # brows
    *(168, 197, 5, 4, 98, 97, 2, 326, 327),  # nose
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),  # eyes
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87),  # lips
    *(10, 67, 297, 54, 284, 116, 345, 50, 280),  # forehead and cheeks
]
_KEPT = np.array(VERTICES)

# The network expects 1.5 × a face that includes the forehead, which a region leaves out.
_PATCH_SIDES = 1.65
_PATCH_RISE = 0.07


class FaceMesh:
    """The embedded landmarker."""

    revision = 1
    key_frame_step = 3
    sure_presence = SURE_PRESENCE

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._network = Network(files[MESH_FILE])

    def locate(self, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
        """Locate the kept vertices, with depth, in each image's region."""
        if not images:
            return []
        patches = np.array([self._patch(region) for region in regions])
        vertices, logits = self._network.run_on(images, patches)
        points = vertices.reshape(len(images), -1, 3).take(_KEPT, 1)
        points[..., :2] = points[..., :2] @ patches[..., :2].swapaxes(1, 2) + patches[:, None, :, 2]
        points[..., 2] *= np.hypot(patches[:, 0, :1], patches[:, 1, :1])
        return [Face(*face) for face in zip(points.astype(np.float32), sigmoid(logits[:, 0]).tolist(), strict=True)]

    def meshes_of(self, images: Sequence[Image], faces: Sequence[Face]) -> list[Face]:
        """The faces, with a mesh in place of each that came from another landmarker."""
        foreign = [i for i, face in enumerate(faces) if len(face.points_px) != len(VERTICES)]
        meshed = refine_landmarks(self, [images[i] for i in foreign], [faces[i].region() for i in foreign])
        replacements = dict(zip(foreign, meshed, strict=True))
        return [replacements.get(i, face) for i, face in enumerate(faces)]

    def _patch(self, region: Region) -> Floats:
        (x, y), size, roll = region.centre_px, region.size_px, region.roll_rad
        x, y = x + math.sin(roll) * _PATCH_RISE * size, y - math.cos(roll) * _PATCH_RISE * size
        return patch_to_image(x, y, _PATCH_SIDES * size, roll, self._network.size)


def lost_by_mesh(faces: Sequence[Face], meshes: Sequence[Face]) -> NDArray[np.bool_]:
    """Mark the faces that another landmarker found and the mesh missed, whose meshes are not to be trusted."""
    return np.array([face.found and not mesh.found for face, mesh in zip(faces, meshes, strict=True)], bool)
