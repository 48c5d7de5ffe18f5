import numpy as np
import PIL.Image
import pytest

from avgaze.labelers.geometry import gaze_from_angles, rotation_from_head_angles
from avgaze.pipeline.drawing import AXIS_COLOURS, GAZE_COLOUR, UNMEASURED_GAZE_COLOUR, draw_labels

BLACK = np.zeros((256, 256, 3), np.uint8)


def offset_of(frame, colour):
    """Where the pixels of one colour lie, as x and y from the centre."""
    return np.argwhere((frame == colour).all(-1)).mean(0)[::-1] - 128


@pytest.mark.parametrize(("pitch", "yaw", "signs"), [(25, 25, [-1, -1]), (-25, 25, [-1, 1]), (-25, -25, [1, 1])])
def test_the_nose_axis_and_the_arrow_point_where_the_person_does(pitch, yaw, signs):
    pose = np.r_[rotation_from_head_angles([pitch, yaw, 0]), 0, 0, 5]
    frame = draw_labels(BLACK, pose, gaze_from_angles([-pitch, -yaw]), True)
    assert np.sign(offset_of(frame, AXIS_COLOURS[2])).tolist() == signs
    assert (-np.sign(offset_of(frame, GAZE_COLOUR))).tolist() == signs
    assert not BLACK.any()


def test_unmeasured_gaze_is_grey_and_missing_labels_are_left_out():
    frame = draw_labels(BLACK, np.zeros(6), gaze_from_angles([0, 30]), False)
    assert offset_of(frame, UNMEASURED_GAZE_COLOUR)[0] < -20
    assert not (frame == GAZE_COLOUR).all(-1).any()
    assert not draw_labels(BLACK, np.full(6, np.nan), np.full(3, np.nan), False).any()


def test_a_frame_may_be_a_pil_image_or_have_its_channels_first():
    frame, labels = np.random.default_rng(0).integers(255, size=(64, 48, 3), dtype=np.uint8), ([0] * 6, [0.6, 0, -0.8])
    for other in (PIL.Image.fromarray(frame), frame.transpose(2, 0, 1)):
        assert (draw_labels(other, *labels) == draw_labels(frame, *labels)).all()


def test_a_whole_chunk_is_refused_plainly():
    with pytest.raises(ValueError, match="H × W × 3"):
        draw_labels(np.stack([BLACK] * 7), np.zeros(6), np.zeros(3))
    with pytest.raises(ValueError, match="one frame's"):
        draw_labels(BLACK, np.zeros((7, 6)), np.zeros((7, 3)))
