"""Measuring how a head and its lips move by optical flow, at a tenth of the cost of landmarks in every frame."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import CHIN, NOSE_BRIDGE, Face, Floats
from avgaze.pipeline.chunk import FRAMES, POSE_SCALE

GREY_CROP_PX = 80

_NOSE, _LOWER_LIP = 30, 57
_EYES = ([36, 39], [42, 45])
_FLOW_WINDOW_PX = (15, 11)
_FLOW_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.02)
_MAX_LIP_STEP = 0.15
_POSE_UNITS_PER_FACE = 1.1  # from brow to chin


@dataclass(frozen=True)
class Motion:
    """How one face's lips and head move during one window."""

    lip_steps: Floats  # how far the lower lip sinks into each frame, as a share of the distance from brow to chin
    rough_pose_std: float  # what the head's shift across the frame alone would make of pose_std


def measure_motion(grey_crops: Sequence[NDArray[np.uint8]], face: Face) -> Motion:
    """Measure lip and head motion in a face's grey crops: a window's seven, after the previous frame's if any."""
    x0, y0, x1, _ = face.crop_box_px()
    points = (face.points_px[:, :2] - (x0, y0)) * GREY_CROP_PX / (x1 - x0) - 0.5
    anchors = np.array([points[_LOWER_LIP], points[_NOSE], *(points[eye].mean(0) for eye in _EYES)], np.float32)
    steps = np.zeros((len(grey_crops), len(anchors), 2))
    for at, (before, after) in enumerate(itertools.pairwise(grey_crops), 1):
        moved, _, _ = cv2.calcOpticalFlowPyrLK(
            before, after, anchors, anchors.copy(), winSize=_FLOW_WINDOW_PX, maxLevel=1, criteria=_FLOW_STOP
        )
        steps[at] = (moved - anchors) / (GREY_CROP_PX / 2)
    steps, down = steps[-FRAMES:], points[CHIN] - points[NOSE_BRIDGE]
    lip_steps = (steps[:, 0] - steps[:, 1]) @ down / max(np.hypot(*down), 1e-6)
    # The steadiest of nose and eyes, so that a blink or a passing hand does not count.
    shifts = steps[:, 1:].cumsum(0) * _POSE_UNITS_PER_FACE / POSE_SCALE[3:5]
    return Motion(lip_steps.clip(-_MAX_LIP_STEP, _MAX_LIP_STEP), float(np.sqrt(shifts.var(0).sum(1).min() / 6)))
