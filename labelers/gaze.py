"""From crops to gaze and its confidence, with any gaze labeler."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Box, Face, Floats
from avgaze.labelers.geometry import head_direction
from avgaze.labelers.labelling import Clip, flatten, middles, spans_of
from avgaze.labelers.roles import Labelers

MIN_GAZE_FACE_PX = 48  # from brow to chin; an eye is then 10 px wide, and one pixel is 17° of gaze


class ClipGaze(NamedTuple):
    """The gaze in each frame of a clip, and how far that of the middle frame can be trusted."""

    gaze: Floats
    measured: NDArray[np.bool_]
    confidence: float


def find_gaze(
    labelers: Labelers,
    clips: Sequence[Clip],
    faces: Sequence[Sequence[Face]],
    head_poses: Sequence[Floats],
    crop_boxes: Sequence[Box] | None = None,
) -> list[ClipGaze]:
    """Estimate gaze: frames × 3 for each clip, and where it was measured. Elsewhere it is the head's direction.

    `crop_boxes` are in the source's pixels. Without them, only their blur tells that eyes were too small.
    """
    if not clips:
        return []
    large = [x1 - x0 >= 2 * MIN_GAZE_FACE_PX for x0, _, x1, _ in crop_boxes] if crop_boxes else [True] * len(clips)
    poses, tried = np.concatenate(head_poses), np.repeat(large, list(map(len, clips)))
    gaze, measured = np.zeros((len(poses), 3)), np.zeros(len(poses), bool)
    if tried.any():
        crops, seen = flatten(list(itertools.compress(clips, large))), flatten(list(itertools.compress(faces, large)))
        gaze[tried], measured[tried] = labelers.gaze.estimate(crops, seen, poses[tried])
    measured &= np.isfinite(gaze).all(1)
    gaze = np.where(measured[:, None], gaze, head_direction(poses))
    return [ClipGaze(gaze[span], measured[span], float(middles([measured[span]])[0])) for span in spans_of(clips)]
