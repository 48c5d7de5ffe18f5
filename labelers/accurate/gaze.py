"""Gaze as a blend of Intel's network and the iris estimate, whose errors have different causes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from avgaze.labelers.accurate.runtime import Network
from avgaze.labelers.accurate.weights import GAZE_FILE
from avgaze.labelers.embedded import iris_gaze
from avgaze.labelers.embedded.eyes import well_exposed
from avgaze.labelers.embedded.iris_gaze import IrisGaze, Sight
from avgaze.labelers.faces import EYE_CORNERS, Face, Floats, Image
from avgaze.labelers.gaze import GazeReading, ReadingGazeEstimator, weighted_sum
from avgaze.labelers.geometry import head_angles_deg, mirror_gaze, rotation_vector, unit
from avgaze.labelers.patches import cut_patch, patch_to_image

# As in `iris_gaze`, with the network's answer as one more term. benchmarks/fit_gaze.py fits both.
GAINS = (
    {
        "one": 0.138,
        "head": 0.611,
        "bridge": 1.149,
        "corners": 0.34,
        "iris": 0.604,
        "iris_by_head": 0.409,
        "network": 0.641,
    },
    {
        "one": 0.356,
        "bridge": 0.531,
        "iris": 1.48,
        "upper_lid": 2.366,
        "lower_lid": 1.456,
        "dark": -1.732,
        "light": -0.845,
        "network": 0.551,
    },
)
ERROR_BY_FLAW_DEG = {
    "eyes_apart": 3.028,
    "one_eye": 4.883,
    "narrow": 1.122,
    "blur": 0.772,
    "iris_astray": 13.89,
    "corners_astray": 0.141,
}

_PATCH_PX = 60
_PATCH_EYE_WIDTHS = 1.8


class IntelIrisGaze(ReadingGazeEstimator):
    """The accurate gaze labeler. It measures gaze exactly where the embedded one does."""

    revision = 3
    key_frame_step = IrisGaze.key_frame_step
    compares_eyes = True

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._iris = IrisGaze(files)
        self._network = Network(files[GAZE_FILE])

    def read(self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats) -> GazeReading:
        """Read gaze from the eyes that are visible and open."""
        sight = self._iris.look(crops, faces, head_poses)
        gaze, error_deg = sight.gaze(self.terms(crops, sight), GAINS), weighted_sum(sight.flaws(), ERROR_BY_FLAW_DEG)
        return GazeReading(gaze, sight.measured, sight.opening, error_deg)

    def terms(self, crops: Sequence[Image], sight: Sight) -> dict[str, Floats]:
        """Add the network's answer to the terms of the iris estimate."""
        terms = sight.terms()
        # The network always reads both eyes, so the iris estimate stands in where something covers one.
        network = (sight.gaze(terms, iris_gaze.GAINS)[:, None] @ sight.view)[:, 0]
        head_deg = head_angles_deg(rotation_vector(sight.head))
        for i in np.flatnonzero(sight.measured & ~sight.one_covered).tolist():
            network[i] = self._ask(crops[i], sight.meshes[i], head_deg[i])
        return terms | {"network": network[:, :2]}

    def _ask(self, crop: Image, mesh: Face, head_deg: Floats) -> Floats:
        """The mean of the answers for the eyes and for their mirror image, which alone differ by about 7°."""
        patches = []
        for corners in mesh.points_px[EYE_CORNERS, :2].astype(float).reshape(2, 2, 2):
            x, y = corners.mean(0)
            to_crop = patch_to_image(x, y, _PATCH_EYE_WIDTHS * math.dist(*corners), mesh.roll_rad, _PATCH_PX)
            patches.append(well_exposed(cut_patch(crop, to_crop, _PATCH_PX)))
        eyes, (pitch, yaw, _) = np.array(patches)[..., ::-1].transpose(0, 3, 1, 2), head_deg
        return unit(self._run(eyes, pitch, yaw) + mirror_gaze(self._run(eyes[::-1, ..., ::-1], pitch, -yaw)))

    def _run(self, eyes_bgr: Image, pitch_deg: float, yaw_deg: float) -> Floats:
        """Intel's angles and its y have the opposite signs to ours. Its left eye is the image's left."""
        angles = np.array([[-yaw_deg, -pitch_deg, 0]])
        inputs = {"left_eye_image": eyes_bgr[:1], "right_eye_image": eyes_bgr[1:], "head_pose_angles": angles}
        return unit(self._network.run(inputs)["gaze_vector"][0] * [1, -1, 1])
