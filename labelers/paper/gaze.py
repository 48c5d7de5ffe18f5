"""Gaze from any network that was trained on ETH-XGaze's normalised patches."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from avgaze.labelers.faces import Face, Floats, Image
from avgaze.labelers.gaze import GazeReading, ReadingGazeEstimator
from avgaze.labelers.geometry import camera_matrix, degrees_between, head_direction, rotation_matrix
from avgaze.labelers.paper import Network
from avgaze.labelers.paper.normalisation import LANDMARKS, fit_face, gaze_in_camera, patch_to_crop, virtual_cameras

_MAX_HEAD_TURN_DEG = 80  # away from the lens; ETH-XGaze has no faces beyond it


class NormalisedGaze(ReadingGazeEstimator):
    """A gaze labeler around a network that takes ETH-XGaze's patches."""

    revision = 2

    def __init__(self, network: Network, eyes: ReadingGazeEstimator) -> None:
        """These networks answer for shut eyes too, so `eyes` is asked where and how well they can be seen."""
        self.network = network
        self._eyes = eyes

    def read(self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats) -> GazeReading:
        """Estimate gaze for the faces whose eyes are open and turned towards the lens."""
        gaze, measured = head_direction(head_poses), np.zeros(len(crops), bool)
        eyes = self._eyes.read(crops, faces, head_poses)
        if not (rows := [i for i, face in enumerate(faces) if face.found and eyes.measured[i]]):
            return eyes._replace(gaze=gaze, measured=measured)

        cameras = np.array([camera_matrix(*crops[i].shape[1::-1]) for i in rows])
        cameras[:, :2, 2] -= 0.5  # to OpenCV's pixel coordinates, like the landmarks
        landmarks = np.array([faces[i].points_px[LANDMARKS, :2] for i in rows], float) - 0.5
        rotations, centres = fit_face(landmarks, cameras, rotation_matrix(head_poses[rows]))
        facing = (centres[:, 2] > 0) & (degrees_between(rotations[..., 2], centres) <= _MAX_HEAD_TURN_DEG)
        rows = list(compress(rows, facing))
        turns, warps = virtual_cameras(cameras[facing], rotations[facing], centres[facing])
        angles = self.network([(crops[i], warp) for i, warp in zip(rows, patch_to_crop(warps), strict=True)])
        gaze[rows], measured[rows] = gaze_in_camera(np.array(angles, float).reshape(-1, 2), turns), True
        return eyes._replace(gaze=gaze, measured=measured)
