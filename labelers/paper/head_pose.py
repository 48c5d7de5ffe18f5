"""Head pose from img2pose, for a crop whose face is already known."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Face, Floats, Image
from avgaze.labelers.geometry import rotation_matrix, rotation_vector
from avgaze.labelers.paper import Network
from avgaze.labelers.paper.weights import POSE_CONFIG_FILE, POSE_DEVIATION_FILE, POSE_MEAN_FILE
from avgaze.labelers.weights import Files

# Of poses in WIDER FACE, to four decimals. The network answers in these units.
POSE_MEAN = (-0.0238, 0.0275, -0.0144, 0.0664, 0.2380, 3.4813)
POSE_DEVIATION = (0.2353, 0.5395, 0.1767, 0.1320, 0.1358, 0.3663)

# It was trained on boxes this much larger than the landmarks' own.
_BOX_MARGIN = 0.05
_BOX_FOREHEAD = 0.3


class Img2Pose:
    """The img2pose head-pose labeler, around its network."""

    revision = 1

    def __init__(self, network: Network, files: Files) -> None:
        self.network = network
        self._mean, self._deviation = pose_units(files)

    def estimate(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Estimate each head's pose from the best proposal that lies on its face."""
        answers = self.network([(crop, _trained_box(face)) for crop, face in zip(crops, faces, strict=True)])
        raw, proposals_px, sizes_px = np.split(np.array(answers, float).reshape(-1, 12), [6, 10], axis=1)
        return pose_in_image(raw * self._deviation + self._mean, proposals_px, sizes_px)


def pose_in_image(local: Floats, proposals_px: Floats, sizes_px: Floats) -> Floats:
    """Convert N × 6 poses from the cameras of their proposals to that of each image (width, height).

    Upstream's rounding is kept, and so is its rotation vector of a sheared matrix, which `rotation_vector` reads
    without making it orthogonal first. The training labels were made with the inverse of just these steps.
    """
    box_sizes = proposals_px[:, 2:] - proposals_px[:, :2]
    centres = np.floor(proposals_px[:, :2]) + np.floor(box_sizes / 2)
    focal = sizes_px.sum(1)
    shear = np.tile(np.eye(3), (len(local), 1, 1))
    shear[:, :2, 2] = (centres - np.floor(sizes_px / 2)) / focal[:, None]
    translation = np.c_[local[:, 3:5], local[:, 5] * focal / box_sizes.sum(1)]
    return np.hstack([rotation_vector(shear @ rotation_matrix(local)), (shear @ translation[..., None])[..., 0]])


def pose_units(files: Files) -> tuple[Floats, Floats]:
    """The mean and deviation that came with the checkpoint, or else the published ones."""
    config = files.get(POSE_CONFIG_FILE)
    return (
        _six_numbers(files.get(POSE_MEAN_FILE, config), "pose_mean", POSE_MEAN),
        _six_numbers(files.get(POSE_DEVIATION_FILE, config), "pose_stddev", POSE_DEVIATION),
    )


def _six_numbers(file: Path | None, key: str, published: tuple[float, ...]) -> Floats:
    if file is None:
        return np.array(published)
    try:
        stored = json.loads(file.read_bytes())[key] if file.suffix == ".json" else np.load(file, allow_pickle=False)
        numbers = np.asarray(stored, float).reshape(6)
        if np.isfinite(numbers).all():
            return numbers
    except (ValueError, LookupError, TypeError, EOFError):
        pass
    raise UserError(
        f"{file} does not hold the six numbers of img2pose's {key}. Download it again, or move it out of that folder."
    )


def _trained_box(face: Face) -> Floats:
    points = face.points_px[:68, :2]
    low, high = points.min(0), points.max(0)
    margin, forehead = _BOX_MARGIN * (high - low), (0, _BOX_FOREHEAD * (high - low)[1])
    return np.r_[low - margin - forehead, high + margin].astype(np.float32)
