"""Finding shot cuts and dissolves in a short run of grey thumbnails."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

# Mean absolute differences, in grey levels. A cut between two people in one studio measures 10 or more.
_FRAME_JUMP = 4
_FACE_JUMP = 6
_ALWAYS_A_CUT = 35
_DISSOLVE = 10


def last_cut(thumbnails: Sequence[NDArray[np.uint8]]) -> int | None:
    """The index of the first picture after the last cut, or None if all belong to one shot."""
    steps = _steps(thumbnails)
    if (cut := _last_jump(steps, _FRAME_JUMP)) is not None:
        return cut
    # Motion takes pixels up and down; a dissolve moves each straight from one value to another.
    [distance] = _steps([thumbnails[0], thumbnails[-1]])
    return len(steps) if distance > max(_DISSOLVE, 0.9 * steps.sum()) else None


def last_cut_in_face(glimpses: Sequence[NDArray[np.uint8]]) -> int | None:
    """The same for views of one face: a jump cut, or a cut in one panel of a split screen, barely moves the frame."""
    small = [cv2.resize(glimpse, (16, 16), interpolation=cv2.INTER_AREA) for glimpse in glimpses]
    return _last_jump(_steps(small), _FACE_JUMP)


def _steps(thumbnails: Sequence[NDArray]) -> NDArray[np.float64]:
    return np.abs(np.diff(np.array(thumbnails, np.int16), axis=0)).mean(axis=(1, 2))


def _last_jump(steps: NDArray[np.float64], floor: float) -> int | None:
    # The second largest step stands for the motion: in slow video most steps are repeats and measure 0.
    motion = np.sort(steps)[-2] if len(steps) > 1 else 0
    jumps = np.flatnonzero(steps > min(floor + 2 * motion, _ALWAYS_A_CUT))
    return int(jumps[-1]) + 1 if len(jumps) else None
