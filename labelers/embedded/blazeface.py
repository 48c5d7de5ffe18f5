"""Face detection with BlazeFace, on tiles where faces may be small."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from avgaze.labelers.detections import merged_regions
from avgaze.labelers.embedded.network import Network, sigmoid
from avgaze.labelers.embedded.weights import DETECTOR_FILE
from avgaze.labelers.faces import Floats, Image, Region
from avgaze.labelers.patches import patch_to_image

_INPUT_PX = 192
_ANCHORS_PX = np.stack(np.meshgrid(np.arange(2, _INPUT_PX, 4), np.arange(2, _INPUT_PX, 4)), -1).reshape(-1, 2)
_MIN_SCORE = 0.5
_SMALLEST_FACE_SHARE = 1 / 20  # of a tile's side
_TILE_OVERLAP = 0.17  # at least; a face that the level above misses spans up to 0.15
_BLIND_CORNER = 0.15
_LEVEL_RATIO = 3  # a face too large for the overlap of one level is large enough for the level above
_SURE_SCORE = 0.8
_CLOSE_UP_SHARE = 0.3  # of the image's shorter side
_STEP_BACK = 2.5

# The network's box takes in some forehead; a region runs from brow to chin.
_REGION_SIZE = 0.88
_REGION_DROP = 0.1


class BlazeFace:
    """The embedded face detector."""

    revision = 1

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._network = Network(files[DETECTOR_FILE], black=-1.0)

    def detect(self, images: Sequence[Image], min_face_px: float) -> list[list[Region]]:
        """Find faces. One pass reaches a twentieth of the longer side; tiles are added for smaller ones."""
        return [self._detect(image, min_face_px) for image in images]

    def _detect(self, image: Image, min_face_px: float) -> list[Region]:
        height, width = image.shape[:2]
        found = self._anchors_that_see(image, _tiles(width, height, min_face_px))
        regions = merged_regions(found, _REGION_SIZE, _REGION_DROP)
        # A face that fills the image is missed, or a part is taken for the whole, until it is seen from further off.
        if not regions or (
            regions[0].score < _SURE_SCORE and regions[0].size_px > _CLOSE_UP_SHARE * min(width, height)
        ):
            from_afar = self._anchors_that_see(image, [(width / 2, height / 2, _STEP_BACK * max(width, height))])
            regions = merged_regions(np.vstack([found, from_afar]), _REGION_SIZE, _REGION_DROP)
        return regions

    def _anchors_that_see(self, image: Image, squares: Iterable[tuple[float, float, float]]) -> Floats:
        """A row for each: its box, the vector from eye to eye, and its score."""
        tiles = np.array([patch_to_image(*square, 0.0, _INPUT_PX) for square in squares])
        shapes, logits = self._network.run_on([image] * len(tiles), tiles)
        tile, anchor = np.nonzero(logits >= math.log(_MIN_SCORE / (1 - _MIN_SCORE)))
        # Rows: the box's centre, its size, the eye at the image's left, the other eye.
        shapes = shapes.reshape(len(tiles), -1, 8, 2)[tile, anchor, :4]
        scale, origin = tiles[tile, 0, 0, None, None], tiles[tile, None, :, 2]
        points = (shapes[:, [0, 2, 3]] + _ANCHORS_PX[anchor, None]) * scale + origin
        half = shapes[:, 1] * scale[:, 0] / 2
        centre, eyes, scores = points[:, 0], points[:, 2] - points[:, 1], sigmoid(logits[tile, anchor])
        return np.column_stack([centre - half, centre + half, eyes, scores])[(half > 0).all(1)]


def _tiles(width: int, height: int, min_face_px: float) -> Iterator[tuple[float, float, float]]:
    """Centres and sides: the whole image, then finer grids."""
    whole = max(width, height)
    yield width / 2, height / 2, whole
    finest = max(min_face_px / _SMALLEST_FACE_SHARE, _INPUT_PX)  # enlarging shows no more
    levels = math.ceil(math.log(whole / finest, _LEVEL_RATIO)) if finest < whole else 0
    for level in range(1, levels + 1):
        side = whole * (finest / whole) ** (level / levels)
        rows = _tile_centres(height, side)
        for y in rows:
            # The network is blind to small faces in its bottom right corner, so the last tile overhangs the image's.
            for x in _tile_centres(width + (_BLIND_CORNER * side if y == rows[-1] else 0), side):
                yield x, y, side


def _tile_centres(length: float, side: float) -> list[float]:
    if length <= side:
        return [length / 2]
    steps = math.ceil((length - side) / (side * (1 - _TILE_OVERLAP)))
    return np.linspace(side / 2, length - side / 2, steps + 1).tolist()
