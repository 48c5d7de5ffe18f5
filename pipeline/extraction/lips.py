"""How a mouth moves, from optical flow: as telling here as landmarks in every frame, at a tenth of the cost."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from labelers.faces import CHIN, NOSE_BRIDGE, Face, Floats

GLIMPSE_PX = 80

_NOSE, _LOWER_LIP = 30, 57
_FLOW_WINDOW_PX = (15, 11)
_FLOW_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.02)


def lip_steps(glimpses: Sequence[NDArray[np.uint8]], face: Face) -> Floats:
    """How far the lower lip sinks below the nose from each grey view of the face's crop to the next.

    As a share of the distance from brow to chin, which is half a crop.
    """
    x0, y0, x1, _ = face.crop_box_px()
    points = (face.points_px[[_NOSE, _LOWER_LIP, NOSE_BRIDGE, CHIN], :2] - (x0, y0)) * GLIMPSE_PX / (x1 - x0) - 0.5
    anchors, down = points[:2].astype(np.float32), points[3] - points[2]
    moved = np.array(
        [
            cv2.calcOpticalFlowPyrLK(
                a, b, anchors, anchors.copy(), winSize=_FLOW_WINDOW_PX, maxLevel=1, criteria=_FLOW_STOP
            )[0]
            for a, b in itertools.pairwise(glimpses)
        ]
    )
    steps = (moved[:, 1] - moved[:, 0] - (anchors[1] - anchors[0])) @ down
    return (steps / max(np.hypot(*down), 1e-6) / (GLIMPSE_PX / 2)).clip(-0.15, 0.15)
