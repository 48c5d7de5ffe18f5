"""Telling a blink from a look downward, by how the lids move through a clip.

In one frame the two look alike, and a labeler reads both as a look downward. But a look is held, and a blink is not.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats

_NEARBY_FRAMES = 6  # to each side; at 25 a second, the lids take about as long to open again
# As shares of the widest opening nearby.
_NARROWED = 0.9
_SHUT = 0.6
_HELD_FRAMES = 4
_HELD_WITHIN = 0.92  # the narrowest of those frames over their widest


def in_blink(opening: Floats) -> NDArray[np.bool_]:
    """Mark the frames of a clip that lie in a blink, given the gap between the lids. NaN is never marked."""
    widest = np.fmax.reduce(_windows(opening, _NEARBY_FRAMES, _NEARBY_FRAMES, np.nan), axis=1)
    runs = _windows(opening, 0, _HELD_FRAMES - 1, np.nan)
    held = _windows(runs.min(1) >= _HELD_WITHIN * runs.max(1), _HELD_FRAMES - 1, 0, False).any(1)
    # The lids fall faster than they rise. A clip may end before they are up again, and then has no open eye to go by.
    beside_shut = _windows((opening < _SHUT * widest) & ~held, 3, 1, False).any(1) & ~np.isnan(opening)
    return (beside_shut | (opening < _NARROWED * widest)) & ~held


def _windows(values: np.ndarray, before: int, after: int, beyond: float) -> np.ndarray:
    """For each frame, the values from `before` it to `after` it."""
    padded = np.concatenate([np.full(before, beyond, values.dtype), values, np.full(after, beyond, values.dtype)])
    return sliding_window_view(padded, before + 1 + after)
