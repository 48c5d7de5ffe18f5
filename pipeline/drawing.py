"""Labels drawn on a crop, in the crop's camera."""

import numpy as np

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


def label_lines_px(head_pose: Floats, gaze: Floats, width: int, height: int) -> Floats:
    """4 × (start, end) × (x, y): three head axes from the crop's centre, then the gaze from between the eyes."""
    axes = _AXES @ rotation_matrix(head_pose).T
    starts = np.array([np.zeros(3)] * 3 + [axes[1] * _EYES_SHARE * width])
    ends = starts + np.vstack([axes * _AXIS_SHARE, np.asarray(gaze) * _GAZE_SHARE]) * width
    # The face lies on the optical axis, so directions are drawn without perspective: into the lens is a dot.
    return np.stack([starts, ends], axis=1)[..., :2] + (width / 2, height / 2)


def draw_labels(crop: Image, head_pose: Floats, gaze: Floats, gaze_measured: bool = True) -> Image:
    """A copy of the crop with head axes and a gaze arrow, which is grey where it is only the head's direction."""
    import cv2  # the report takes the lines alone, and must start quickly

    frame = np.array(crop, order="C")
    height, width = crop.shape[:2]
    thickness = max(1, round(width / 128))
    colours = (*AXIS_COLOURS, GAZE_COLOUR if gaze_measured else UNMEASURED_GAZE_COLOUR)
    for index, line in enumerate(label_lines_px(head_pose, gaze, width, height)):
        if not np.isfinite(line).all():
            continue
        start, end = ((line - 0.5) * 2**_SUBPIXEL_BITS).round().astype(int).tolist()
        style = colours[index], thickness, cv2.LINE_AA, _SUBPIXEL_BITS
        if index < len(AXIS_COLOURS):
            cv2.line(frame, start, end, *style)
        else:
            cv2.arrowedLine(frame, start, end, *style, tipLength=0.2)
    return frame
