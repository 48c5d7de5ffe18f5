"""Running a user's labeler behind checks, so that a wrong answer stops the run before it reaches a corpus."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.errors import UserError, user_code
from avgaze.labelers.faces import Face, Floats, Image, Region
from avgaze.labelers.geometry import unit

_LANDMARKS = 68
_LENGTH_TOLERANCE = 0.01  # half precision is good to a tenth of this


class _Checked:
    """The labeler never gets an empty batch, and gets copies of the images, which other labelers read after it."""

    def __init__(self, name: str, labeler: Any) -> None:
        self._name, self._labeler = name, labeler

    def _call(self, method: str, images: Sequence[Image], *arguments: object) -> Any:
        with user_code(f"The labeler {self._name} failed in {method}"):
            return getattr(self._labeler, method)([image.copy() for image in images], *arguments)

    def _require(self, holds: object, rule: str) -> None:
        if not holds:
            raise UserError(f"The labeler {self._name} gave a wrong answer: {rule}.")

    def _array(self, answer: Any, what: str, shape: tuple[int, ...] | None, dtype: type | None = float) -> NDArray[Any]:
        try:
            array: NDArray[Any] = np.asarray(answer, dtype).copy()
        except (TypeError, ValueError, RuntimeError):
            array = np.empty(0)
            self._require(False, f"{what} must be a NumPy array of numbers, and this {type(answer).__name__} is not")
        self._require(shape in (None, array.shape), f"{what} must have the shape {shape}, not {array.shape}")
        return array

    def _list(self, answer: Any, what: str, kind: Any, count: int | None = None) -> list[Any]:
        is_list = isinstance(answer, list | tuple) and all(isinstance(item, kind) for item in answer)
        self._require(is_list, f"it must return {what}")
        self._require(count in (None, len(answer)), f"it returned {len(answer)} answers for {count} images")
        return list(answer)


class CheckedDetector(_Checked):
    """A user's detector."""

    def detect(self, images: Sequence[Image], min_face_px: float) -> list[list[Region]]:
        """Detect faces, and check that each has a real box."""
        answer, what = self._call("detect", images, min_face_px) if images else [], "a list of Region for each image"
        lists = self._list(answer, what, list | tuple, len(images))
        return [[self._region(region) for region in self._list(regions, what, Region)] for regions in lists]

    def _region(self, region: Region) -> Region:
        x0, y0, x1, y1 = self._array(region.box_px, "box_px", (4,)).tolist()
        roll, score = self._array([region.roll_rad, region.score], "roll_rad and score", (2,)).tolist()
        self._require(math.isfinite(x0 + y0 + x1 + y1 + roll), "box_px and roll_rad must be finite")
        self._require(x0 < x1 and y0 < y1, f"box_px must be left, top, right, bottom, not {x0, y0, x1, y1}")
        self._require(0 <= score <= 1, f"score must be from 0 to 1, not {score:g}")
        return Region((x0, y0, x1, y1), roll, score)


class CheckedLandmarker(_Checked):
    """A user's landmarker."""

    _points: int | None = None  # how many it gave before

    def locate(self, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
        """Locate landmarks, check them, and give points with no depth a depth of NaN."""
        answer = self._call("locate", images, list(regions)) if images else []
        return [self._face(face) for face in self._list(answer, "a list of Face", Face, len(images))]

    def _face(self, face: Face) -> Face:
        given, presence = (
            self._array(face.points_px, "points_px", None),
            float(self._array(face.presence, "presence", ())),
        )
        self._require(
            given.ndim == 2 and len(given) >= _LANDMARKS and given.shape[1] in (2, 3),
            f"points_px must hold at least {_LANDMARKS} points of 2 or 3 coordinates, not the shape {given.shape}",
        )
        self._points = self._points or len(given)
        self._require(len(given) == self._points, f"one face has {self._points} points, and another {len(given)}")
        self._require(np.isfinite(given[:, :2]).all(), "x and y must be finite; report a lost face with presence=0")
        self._require(0 <= presence <= 1, f"presence must be from 0 to 1, not {presence:g}")
        points = np.full((len(given), 3), np.nan, np.float32)
        points[:, : given.shape[1]] = given
        return Face(points, presence)


class CheckedHeadPose(_Checked):
    """A user's head-pose labeler."""

    def estimate(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Estimate head poses, and check their shape and unit."""
        if not crops:
            return np.empty((0, 6))
        poses = self._array(self._call("estimate", crops, list(faces)), "the head poses", (len(crops), 6))
        poses[~np.isfinite(poses).all(1)] = np.nan
        too_long = np.linalg.norm(poses[:, :3], axis=1) > math.tau
        self._require(not too_long.any(), "a rotation is more than a full turn; give it in radians, not degrees")
        return poses


class CheckedGaze(_Checked):
    """A user's gaze labeler."""

    def estimate(
        self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Estimate gaze, and check that each measured vector has length 1."""
        if not crops:
            return np.empty((0, 3)), np.empty(0, bool)
        answer = self._call("estimate", crops, list(faces), head_poses.copy())
        self._require(isinstance(answer, tuple | list) and len(answer) == 2, "it must return a pair: gaze, measured")
        gaze = self._array(answer[0], "gaze", (len(crops), 3))
        measured = self._array(answer[1], "measured", (len(crops),), dtype=None)
        self._require(measured.dtype == bool, f"measured must hold booleans, not {measured.dtype}")
        measured &= np.isfinite(gaze).all(1)
        for length in np.linalg.norm(gaze[measured], axis=1).tolist():
            self._require(abs(length - 1) <= _LENGTH_TOLERANCE, f"gaze must have length 1, not {length:.3g}")
        gaze[measured] = unit(gaze[measured])
        return gaze, measured


CHECKED = {
    "detector": CheckedDetector,
    "landmarks": CheckedLandmarker,
    "head_pose": CheckedHeadPose,
    "gaze": CheckedGaze,
}
