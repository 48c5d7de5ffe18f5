"""Face detection with face-alignment's S3FD."""

from collections.abc import Sequence

import cv2

from avgaze.labelers.faces import Image, Region
from avgaze.labelers.paper import Network

_WANTED_FACE_PX = 32  # twice the smallest anchor
_MAX_SIDE_PX = 1920
_MIN_SIDE_PX = 32  # five poolings must leave a cell
_FOREHEAD_SHARE = 0.25  # of its boxes' height; a region starts at the brow


class S3fd:
    """The S3FD face detector, around its network."""

    revision = 1

    def __init__(self, network: Network) -> None:
        self._network = network

    def detect(self, images: Sequence[Image], min_face_px: float) -> list[list[Region]]:
        """Find faces, in images shrunk as far as `min_face_px` allows, since the cost grows with their area."""
        shrunk = [_shrunk(image, min_face_px) for image in images]
        found = []
        for image, small, rows in zip(images, shrunk, self._network([(small,) for small in shrunk]), strict=True):
            across, down = image.shape[1] / small.shape[1], image.shape[0] / small.shape[0]
            found.append(
                [
                    Region((x0 * across, (y0 + _FOREHEAD_SHARE * (y1 - y0)) * down, x1 * across, y1 * down), 0.0, score)
                    for x0, y0, x1, y1, score in rows.tolist()
                ]
            )
        return found


def _shrunk(image: Image, min_face_px: float) -> Image:
    height, width = image.shape[:2]
    scale = min(_WANTED_FACE_PX / max(min_face_px, _WANTED_FACE_PX), _MAX_SIDE_PX / max(width, height))
    size = [max(round(side * scale), _MIN_SIDE_PX) for side in (width, height)]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(image.dtype, copy=False)
