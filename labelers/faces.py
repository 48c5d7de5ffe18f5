"""The records that labelers exchange. Pixel coordinates are continuous: pixel (0, 0) covers 0..1."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # height × width × RGB
Floats = NDArray[np.floating]
Box = tuple[float, float, float, float]  # x0, y0, x1, y1

# Indices into the 68 iBUG landmarks. Left and right are the image's.
CHIN = 8
BROWS = [19, 24]
NOSE_BRIDGE = 27
NOSE_BASE = 33
EYE_CORNERS = [36, 39, 42, 45]

_CENTRE_POINTS, _CENTRE_SHARES = np.array([*EYE_CORNERS, NOSE_BASE]), np.array([1, 1, 1, 1, 4], np.float32) / 8
_ROLL_POINTS = np.array([EYE_CORNERS[0], EYE_CORNERS[3], NOSE_BRIDGE, CHIN])


@dataclass(frozen=True)
class Region:
    """Where a face is thought to be: about brow to chin and cheek to cheek, before it is rolled."""

    box_px: Box
    roll_rad: float = 0.0  # clockwise in the image
    score: float = 1.0

    @property
    def centre_px(self) -> tuple[float, float]:
        """The centre of the box."""
        x0, y0, x1, y1 = self.box_px
        return (x0 + x1) / 2, (y0 + y1) / 2

    @property
    def size_px(self) -> float:
        """The longer side of the box."""
        x0, y0, x1, y1 = self.box_px
        return max(x1 - x0, y1 - y0, 1.0)


@dataclass(frozen=True)
class Face:
    """Landmarks in one image.

    The first 68 points are in iBUG order; a landmarker may append its own. The third coordinate is
    depth away from the camera, on the scale of pixels, and NaN from a landmarker that has none.
    """

    points_px: NDArray[np.float32]
    presence: float  # 0..1; below 0.5 the face counts as lost

    @property
    def found(self) -> bool:
        """Whether the landmarker believes that there is a face."""
        return self.presence >= 0.5

    @property
    def has_points(self) -> bool:
        """Whether there are landmarks at all. A chunk stores NaN for a face that only the head-pose labeler saw."""
        return bool(np.isfinite(self.points_px[:, :2]).all())

    @property
    def centre_px(self) -> Floats:
        """Midway between the eyes and the base of the nose."""
        return _CENTRE_SHARES @ self.points_px.take(_CENTRE_POINTS, 0)[:, :2]

    @property
    def brow_to_chin_px(self) -> float:
        """The height of the face, which sets the size of its crop."""
        left, right, chin = (self.points_px[point].tolist() for point in (*BROWS, CHIN))
        return math.hypot((left[0] + right[0]) / 2 - chin[0], (left[1] + right[1]) / 2 - chin[1])

    @property
    def roll_rad(self) -> float:
        """The clockwise roll. The line down the face counts for more than that of the eyes, which fails in profile."""
        left, right, bridge, chin = self.points_px.take(_ROLL_POINTS, 0).tolist()
        across = right[0] - left[0] + 2 * (chin[1] - bridge[1])
        down = right[1] - left[1] - 2 * (chin[0] - bridge[0])
        return math.atan2(down, across)

    def crop_box_px(self) -> Box:
        """The square that a chunk stores."""
        (x, y), half = self.centre_px.tolist(), self.brow_to_chin_px
        return x - half, y - half, x + half, y + half

    def region(self) -> Region:
        """Where to look for this face in a neighbouring frame."""
        points, roll = self.points_px[:68, :2], self.roll_rad
        c, s = math.cos(roll), math.sin(roll)
        level = np.array([[c, s], [-s, c]]) @ points.T
        (left, top), (right, bottom) = level.min(1).tolist(), level.max(1).tolist()
        u, v, half_width, half_height = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
        x, y = c * u - s * v, s * u + c * v
        return Region((x - half_width, y - half_height, x + half_width, y + half_height), roll, self.presence)
