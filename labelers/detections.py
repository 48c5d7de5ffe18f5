"""From the many anchors of a detector that see a face to one region."""

import math

import numpy as np

from avgaze.labelers.faces import Floats, Region

_SAME_FACE_OVERLAP = 0.4  # of the smaller box


def merged_regions(found: Floats, size: float, drop: float) -> list[Region]:
    """Return one region a face, best first, averaged over the anchors that saw it.

    A row of `found` is a box, a vector across the face, and a score. A detector's box takes in the forehead, so the
    region has `size` times its longer side, and lies lower by `drop` times its own.
    """
    regions = []
    while len(found):
        scores = found[:, 6]
        best = scores.argmax()
        areas = (found[:, 2:4] - found[:, :2]).prod(1)
        shared = (
            (np.minimum(found[:, 2:4], found[best, 2:4]) - np.maximum(found[:, :2], found[best, :2])).clip(0).prod(1)
        )
        # A tile's edge can leave part of a face: that is dropped, and stays out of the average.
        alike = shared >= 0.5 * np.maximum(areas, areas[best])
        x0, y0, x1, y1, across, down, _ = np.average(found[alike], 0, scores[alike]).tolist()
        roll, side = math.atan2(down, across), size * max(x1 - x0, y1 - y0)
        x, y = (x0 + x1) / 2 - math.sin(roll) * drop * side, (y0 + y1) / 2 + math.cos(roll) * drop * side
        regions.append(Region((x - side / 2, y - side / 2, x + side / 2, y + side / 2), roll, float(scores[best])))
        found = found[shared < _SAME_FACE_OVERLAP * np.minimum(areas, areas[best])]
    return regions
