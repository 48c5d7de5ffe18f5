"""However a picture is stored, it is seen as a player shows it."""

import cv2
import numpy as np
import pytest
from PIL import Image

from avgaze.pipeline.crops import crop_image
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg

YUV = ("-c:v", "libx264", "-crf", 4, "-preset", "ultrafast")


@pytest.fixture(scope="module")
def upright():
    coarse = np.random.default_rng(0).integers(20, 235, (9, 12, 3), np.uint8)
    return cv2.resize(coarse, (960, 720), interpolation=cv2.INTER_LINEAR)


def first_frame(upright, folder, encoding, turning=()):
    Image.fromarray(upright).save(folder / "still.bmp")
    audio = ("-f", "lavfi", "-i", "sine", "-c:a", "pcm_s16le")
    ffmpeg("-loop", 1, "-i", folder / "still.bmp", *audio, "-t", 0.12, *encoding, folder / "stored.mov")
    ffmpeg(*turning, "-i", folder / "stored.mov", "-c", "copy", path := folder / "shown.mov")
    return next(read_windows(Footage(path, ""), probe(path), range(1))).frames[0]


def stored(filters, pixels="yuv420p", *more):
    return (*YUV, "-vf", filters, "-pix_fmt", pixels, *more)


@pytest.mark.parametrize(
    "encoding, turning",
    [
        (stored("null"), ()),
        (stored("transpose=1"), ("-display_rotation", 90)),
        (stored("transpose=2"), ("-display_rotation", -90)),
        (stored("hflip,vflip"), ("-display_rotation", 180)),
        (stored("hflip"), ("-display_hflip",)),
        (stored("scale=640:720,setsar=3/2"), ()),
        (stored("transpose=1,scale=480:960,setsar=3/2"), ("-display_rotation", 90)),
        (stored("scale=out_color_matrix=bt709", "yuv420p", "-colorspace", "bt709"), ()),
        (stored("scale=out_range=pc", "yuvj422p"), ()),
        (stored("scale=out_color_matrix=bt709", "yuv444p10le", "-colorspace", "bt709"), ()),
        (stored("scale=out_range=pc", "yuv420p10le", "-color_range", "pc"), ()),
        (("-c:v", "png"), ()),
    ],
    ids=["plain", "90", "270", "180", "mirror", "anamorphic", "both", "bt709", "full", "10 bit", "10 full", "rgb"],
)
def test_stored_forms_look_alike(upright, tmp_path, encoding, turning):
    frame = first_frame(upright, tmp_path, encoding, turning)
    assert frame.size_px == pytest.approx((960, 720))
    assert np.abs(frame.view((0, 0, 960, 720), 960, 720).astype(int) - upright).mean() < 2


def test_any_box_matches_a_crop_of_the_whole_picture(upright, tmp_path):
    frame = first_frame(upright, tmp_path, stored("transpose=1"), ("-display_rotation", 90))
    for x, y, side in np.random.default_rng(1).uniform([-300, -300, 40], [1000, 800, 1300], (40, 3)):
        box = (x, y, x + side, y + side)
        difference = np.abs(frame.view(box, 256, 256).astype(int) - crop_image(upright, box))
        assert difference.mean() < 2.5, box


def test_outside_the_frame_is_black(upright, tmp_path):
    view = first_frame(upright, tmp_path, stored("null")).view((-128, -128, 128, 128), 256, 256)
    assert not view[:124].any() and not view[:, :124].any() and view[132:, 132:].all()
