"""Comparing two sets of labels of the same frames: a teacher's and the reference's, two versions', or with truth."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, degrees_between_poses

Mask = NDArray[np.bool_]


class FrameLabels(NamedTuple):
    """The labels of some frames, with any leading axes. NaN stands for no answer."""

    head_pose: Floats  # … × 6
    gaze: Floats  # … × 3
    gaze_measured: Mask


class Difference(NamedTuple):
    """The angles between two labelers' answers, frame by frame."""

    head_deg: Floats
    gaze_deg: Floats
    # Only these frames say anything of gaze. Unmeasured gaze is the head's direction, which would suit any labeler.
    both_measured: Mask


def difference(a: FrameLabels, b: FrameLabels) -> Difference:
    """Measure how far two sets of labels lie apart."""
    both_measured = a.gaze_measured & b.gaze_measured & np.isfinite(a.gaze + b.gaze).all(-1)
    return Difference(degrees_between_poses(a.head_pose, b.head_pose), degrees_between(a.gaze, b.gaze), both_measured)


def centred(values: Floats, clip_percent: float = 0) -> Floats:
    """Subtract each column's mean, after clipping both its tails so that a few wild labels decide nothing."""
    values = values.clip(*np.percentile(values, [clip_percent, 100 - clip_percent], axis=0))
    return values - values.mean(0)


def correlation(a: Floats, b: Floats) -> float:
    """Pearson's correlation of two centred series, and 0 if either is constant.

    Most speakers face the lens, so a flipped axis moves few degrees. It shows here, as a negative number.
    """
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def yaw_bands(yaw_deg: Floats, edges_deg: Sequence[int]) -> dict[tuple[int, int], Mask]:
    """Group frames by the size of their yaw, left or right. Empty bands are left out, and the last has no end."""
    bands = np.digitize(abs(yaw_deg), edges_deg[1:-1])
    return {edges: mask for at, edges in enumerate(itertools.pairwise(edges_deg)) if (mask := bands == at).any()}
