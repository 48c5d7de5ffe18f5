"""From stored crops to the network's pixels. Training, benchmarks and prediction all come through here."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

# libjpeg can decode straight to a half, quarter or eighth, which is quicker and leaves nothing to alias.
_REDUCTIONS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def decode_frames(clips: Sequence[Sequence[bytes]], crop_px: int, side_px: int) -> NDArray[np.uint8]:
    """Decode and resize JPEGs of `crop_px` to clips × frames × RGB × side × side. Raises ValueError for a bad one."""
    mode = _REDUCTIONS[max((factor for factor in _REDUCTIONS if math.ceil(crop_px / factor) >= side_px), default=1)]
    decoded = np.empty((len(clips), len(clips[0]), side_px, side_px, 3), np.uint8)
    for clip, frames in zip(clips, decoded, strict=True):
        for jpeg, frame in zip(clip, frames, strict=True):
            image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), mode) if jpeg else None
            if image is None:
                raise ValueError("not a JPEG image")
            cv2.cvtColor(cv2.resize(image, (side_px, side_px)), cv2.COLOR_BGR2RGB, dst=frame)
    return np.moveaxis(decoded, -1, 2)  # channels stay last in memory, where convolutions are quickest
