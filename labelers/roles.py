"""The four roles of a labeler. Each takes a batch, and no answer depends on the rest of its batch.

Head pose and gaze are in the crop's camera: x right, y down, z away, focal length = width + height,
principal point at the centre.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Face, Floats, Image, Region


class Detector(Protocol):
    """Finds the faces in whole images."""

    def detect(self, images: Sequence[Image], min_face_px: float) -> list[list[Region]]:
        """Find the faces of each image, best first. The smaller `min_face_px`, the more a search may cost."""


class Landmarker(Protocol):
    """Places landmarks on a face whose rough place is known."""

    def locate(self, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
        """Locate the face in each image's region. Always answer; `presence` says whether to believe it."""


class HeadPoseEstimator(Protocol):
    """Estimates the rotation and position of a head."""

    def estimate(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Return N × 6: a rotation vector in radians, then translation in img2pose's units. NaN for no face."""


@runtime_checkable
class SelfRatingHeadPoseEstimator(HeadPoseEstimator, Protocol):
    """A head-pose estimator that needs no landmarks, and rates its own answers. It may be given points of NaN."""

    def expected_error_deg(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Predict the error of each pose. It is infinite where the estimator sees no face."""


class GazeEstimator(Protocol):
    """Estimates where the eyes look."""

    def estimate(
        self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return N × 3 unit vectors from the face outward, and for each whether the eyes could be measured."""


@dataclass(frozen=True)
class Labelers:
    """A loaded labeler for each role, and what spares a costly landmarker some of its passes."""

    detector: Detector
    landmarks: Landmarker
    head_pose: HeadPoseEstimator
    gaze: GazeEstimator
    guide: Landmarker | None = None  # a cheap landmarker that says where to look; `landmarks` then has just 68 points
    pose_first: bool = False  # head pose needs only the face that the guide found
    decode: Callable[[Sequence[bytes]], list[Image]] | None = None  # decodes JPEGs on the labelers' device
