"""Finding shot cuts and dissolves in a short run of grey thumbnails."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

# Mean absolute differences, in grey levels. A cut between two people in one studio measures 10 or more.
_FRAME_JUMP = 4
_FACE_JUMP = 6
_ALWAYS_A_CUT = 35
_DISSOLVE = 4  # over one window
_DISSOLVE_REMAINDER = 0.17
_FACE_CELLS = 16
_UNRELATED_FACE = 0.7  # of a crop's standard deviation; the liveliest real speakers reach 0.55

Grey = NDArray[np.uint8]


def last_cut(thumbnails: Sequence[Grey]) -> int | None:
    """Return the index of the first frame after the last cut, or None if all belong to one shot."""
    if (cut := _last_jump(thumbnails, _FRAME_JUMP, _ALWAYS_A_CUT)) is not None:
        return cut
    return len(thumbnails) - 1 if dissolves(thumbnails) else None


def face_jumps(grey_crops: Grey) -> bool:
    """Tell whether there is a cut in these grey crops of one face.

    A jump cut, or a cut in one panel of a split screen, shows in a face and barely changes the whole frame. A pan
    that is too quick to follow counts as a cut too, since it can leave someone else in the face's place.
    """
    tall = grey_crops.reshape(-1, grey_crops.shape[2])
    small = cv2.resize(tall, (_FACE_CELLS, _FACE_CELLS * len(grey_crops)), interpolation=cv2.INTER_AREA)
    most = min(_ALWAYS_A_CUT, max(_FACE_JUMP, _UNRELATED_FACE * cv2.meanStdDev(small)[1].item()))
    return _last_jump(list(small.reshape(-1, _FACE_CELLS, _FACE_CELLS)), _FACE_JUMP, most) is not None


def dissolves(frames: Sequence[Grey] | Grey) -> bool:
    """Tell whether the middle frame is a blend of a first and a last that differ. Motion makes no such frame."""
    if (distance := _mean_difference(frames[0], frames[-1])) < _DISSOLVE:
        return False
    first, middle, last = (frames[at].ravel().astype(np.float32) for at in (0, len(frames) // 2, -1))
    change, so_far = last - first, middle - first
    share = so_far @ change / (change @ change)
    return bool(0.1 < share < 0.9 and np.abs(so_far - share * change).mean() < _DISSOLVE_REMAINDER * distance)


def _last_jump(frames: Sequence[NDArray], floor: float, ceiling: float) -> int | None:
    steps = list(itertools.starmap(_mean_difference, itertools.pairwise(frames)))
    # The third largest step stands for the motion: two may be cuts, and in slow video the median is a repeat.
    motion = sorted(steps)[-3] if len(steps) > 2 else 0
    limit = min(floor + 2 * motion, ceiling)
    return max((at for at, step in enumerate(steps, 1) if step > limit), default=None)


def _mean_difference(a: Grey, b: Grey) -> float:
    return cv2.norm(a, b, cv2.NORM_L1) / a.size
