"""68 landmarks from face-alignment's 2D FAN.

The patch is the package's own, but it is turned so that the eyes are level, and the points are not cut to whole
pixels: that alone would move the gaze patch by more than a pixel.
"""

import math
from collections.abc import Sequence

import numpy as np

from avgaze.labelers.faces import Face, Floats, Image, Region
from avgaze.labelers.paper import Network, Sample
from avgaze.labelers.patches import cut_patch, patch_to_image

PATCH_PX = 256
_MAX_WARP_STEP = 1.5  # image pixels to a patch pixel; past this, the device's bilinear warp would alias
_PATCH_SIDE = 200 / 195  # × the box's width + height
_PATCH_RISE = 0.12  # × the box's height
_SURE_PEAK = 0.8  # the mean height of the heat maps' peaks at which presence is 1
_JAW_POINTS = 17  # their peaks are broad even on a clear face


class Fan:
    """The FAN landmarker, around its network."""

    revision = 2

    def __init__(self, network: Network) -> None:
        self.network = network

    def locate(self, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
        """Locate 68 points, with no depth, in each image's region."""
        to_images = [_patch(region) for region in regions]
        samples = list(map(_sample, images, to_images))
        return [_face(*answer) for answer in zip(self.network(samples), to_images, strict=True)]


def _sample(image: Image, to_image: Floats) -> Sample:
    """A stored crop is warped on the device. Other pictures are cut here: they differ in size, and batches cannot."""
    if image.shape[0] == image.shape[1] and math.hypot(*to_image[:, 0]) <= _MAX_WARP_STEP:
        return image, np.vstack([to_image, (0, 0, 1)]).astype(np.float32)
    return cut_patch(image, to_image, PATCH_PX), np.eye(3, dtype=np.float32)


def _patch(region: Region) -> Floats:
    x0, y0, x1, y1 = region.box_px
    (x, y), rise, roll = region.centre_px, _PATCH_RISE * (y1 - y0), region.roll_rad
    side = max(_PATCH_SIDE * (x1 - x0 + y1 - y0), 1.0)
    return patch_to_image(x + math.sin(roll) * rise, y - math.cos(roll) * rise, side, roll, PATCH_PX)


def _face(peaks: Floats, to_image: Floats) -> Face:
    points = np.full((len(peaks), 3), np.nan, np.float32)
    points[:, :2] = peaks[:, :2] @ to_image[:, :2].T + to_image[:, 2]
    return Face(points, float(np.clip(peaks[_JAW_POINTS:, 2].mean() / _SURE_PEAK, 0, 1)))
