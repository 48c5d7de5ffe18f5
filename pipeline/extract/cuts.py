"""Finding shot cuts and dissolves in a short run of grey thumbnails."""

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

Grey = NDArray[np.uint8]


def last_cut(thumbnails: Sequence[Grey]) -> int | None:
    """Return the index of the first frame after the last cut, or None if all belong to one shot."""
    if (cut := _last_jump(thumbnails, _FRAME_JUMP)) is not None:
        return cut
    return len(thumbnails) - 1 if dissolves(thumbnails) else None


def face_jumps(grey_crops: Grey) -> bool:
    """Tell whether there is a cut in these grey crops of one face.

    A jump cut, or a cut in one panel of a split screen, shows in a face and barely changes the whole frame.
    """
    small = [cv2.resize(crop, (16, 16), interpolation=cv2.INTER_AREA) for crop in grey_crops]
    return _last_jump(small, _FACE_JUMP) is not None


def dissolves(frames: Sequence[Grey] | Grey) -> bool:
    """Tell whether the middle frame is a blend of a first and a last that differ. Motion makes no such frame."""
    first, middle, last = (frames[at].ravel().astype(np.float32) for at in (0, len(frames) // 2, -1))
    change, so_far = last - first, middle - first
    if (distance := np.abs(change).mean()) < _DISSOLVE:
        return False
    share = so_far @ change / (change @ change)
    return bool(0.1 < share < 0.9 and np.abs(so_far - share * change).mean() < _DISSOLVE_REMAINDER * distance)


def _last_jump(frames: Sequence[NDArray], floor: float) -> int | None:
    steps = np.abs(np.diff(np.array(frames, np.int16), axis=0)).mean(axis=(1, 2))
    # The third largest step stands for the motion: two may be cuts, and in slow video the median is a repeat.
    motion = np.sort(steps)[-3] if len(steps) > 2 else 0
    jumps = np.flatnonzero(steps > min(floor + 2 * motion, _ALWAYS_A_CUT))
    return int(jumps[-1]) + 1 if len(jumps) else None
