"""Labels drawn on a crop, in the crop's camera."""

import numpy as np
from numpy.typing import ArrayLike

from avgaze.labelers.faces import Floats, Image
from avgaze.labelers.geometry import rotation_matrix

AXIS_COLOURS = ((255, 82, 82), (76, 217, 100), (64, 156, 255))  # the head's right in the image, its up, its front
GAZE_COLOUR = (255, 214, 10)
UNMEASURED_GAZE_COLOUR = (190, 190, 190)

_AXES = np.array([[1, 0, 0], [0, -1, 0], [0, 0, -1]])
_AXIS_SHARE = 0.25  # lengths, as shares of the crop's width
_GAZE_SHARE = 0.6
_EYES_SHARE = 0.09  # how far above the crop's centre the eyes are
_SUBPIXEL_BITS = 4


def label_lines_px(head_pose: ArrayLike, gaze: ArrayLike, width: int, height: int) -> Floats:
    """Return 4 × (start, end) × (x, y): three head axes from the centre, then the gaze from between the eyes."""
    axes = _AXES @ rotation_matrix(head_pose).T
    starts = np.array([np.zeros(3)] * 3 + [axes[1] * _EYES_SHARE * width])
    ends = starts + np.vstack([axes * _AXIS_SHARE, np.asarray(gaze) * _GAZE_SHARE]) * width
    # The face lies on the optical axis, so directions are drawn without perspective: into the lens is a dot.
    return np.stack([starts, ends], axis=1)[..., :2] + (width / 2, height / 2)


def draw_labels(frame: ArrayLike, pose: ArrayLike, gaze: ArrayLike, gaze_measured: bool = True) -> Image:
    """Return a copy of a face crop with the head's axes and a gaze arrow drawn on it, as H × W × 3 RGB.

    `frame` is uint8 RGB: a PIL image, or an array or tensor of H × W × 3 or 3 × H × W. `pose` and `gaze` are that
    one frame's labels. The arrow is yellow, or grey if `gaze_measured` is false.
    """
    import cv2  # the report takes the lines alone, and must start quickly

    image = np.asarray(frame)
    if image.ndim != 3 or 3 not in image.shape[::2] or image.dtype != np.uint8:
        raise ValueError(f"frame must be uint8, H × W × 3 or 3 × H × W, not {image.dtype} of shape {image.shape}.")
    if np.shape(pose) not in ((3,), (6,)) or np.shape(gaze) != (3,):
        raise ValueError("pose and gaze must be one frame's, of 6 and 3 numbers. The middle of seven frames is [3].")
    image = np.array(image if image.shape[2] == 3 else np.moveaxis(image, 0, -1), order="C")
    height, width = image.shape[:2]
    thickness = max(1, round(width / 128))
    colours = (*AXIS_COLOURS, GAZE_COLOUR if gaze_measured else UNMEASURED_GAZE_COLOUR)
    for index, line in enumerate(label_lines_px(pose, gaze, width, height)):
        if not np.isfinite(line).all():
            continue
        start, end = ((line - 0.5) * 2**_SUBPIXEL_BITS).round().astype(int).tolist()
        style = colours[index], thickness, cv2.LINE_AA, _SUBPIXEL_BITS
        if index < len(AXIS_COLOURS):
            cv2.line(image, start, end, *style)
        else:
            cv2.arrowedLine(image, start, end, *style, tipLength=0.2)
    return image
