"""However a picture is stored, it is seen as a player shows it."""

import itertools

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.video.colour import Colours, to_rgb
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.frame import Frame, Orientation
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg

YUV = ("-c:v", "libx264", "-crf", 4, "-preset", "ultrafast")
PQ, HLG = "smpte2084", "arib-std-b67"
AS_BT709 = (
    "scale=out_color_matrix=bt709,format=yuv444p,setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709"
)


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


def stored(filters, pixels="yuv420p", *more, matrix="smpte170m"):
    tagged = f"scale=out_color_matrix={matrix},setparams=colorspace={matrix}"
    return (*YUV, "-vf", f"{filters},{tagged}", "-pix_fmt", pixels, *more)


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
        (stored("null", matrix="bt709"), ()),
        (stored("null", "yuvj422p"), ()),
        (stored("null", "yuv444p10le", matrix="bt709"), ()),
        (stored("null", "yuv420p10le", "-color_range", "pc"), ()),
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


def test_a_view_keeps_its_place_and_does_not_alias_at_any_ratio(tmp_path):
    ramp = np.add.outer(np.arange(720) / 8, np.arange(960) / 8)
    picture = np.dstack([ramp + 40 * (np.indices(ramp.shape).sum(0) % 2)] * 3).round().astype(np.uint8)
    frame = first_frame(picture, tmp_path, ("-c:v", "png"))
    for x, y, ratio in np.random.default_rng(2).uniform([20, 20, 1.8], [100, 100, 18], (60, 3)):
        box, centres = (x, y, x + 32 * ratio, y + 32 * ratio), (np.arange(32) + 0.5) * ratio - 0.5
        expected = np.add.outer(y + centres, x + centres) / 8 + 20
        for view in frame.grey_view(box, 32), frame.view(box, 32, 32)[..., 1]:
            assert np.abs(view - expected).max() < 2, box


def test_a_crop_differs_from_a_players_picture_by_less_than_its_jpeg_does(shared):
    path, box = shared / "data/video/l2l_3DsHHfu4_co_106.mp4", (192, 52, 448, 308)
    [window] = read_windows(Footage(path, ""), probe(path), range(1))
    with av.open(path) as video:
        shown = {round(frame.time, 3): frame for frame in itertools.islice(video.decode(video=0), 12)}
    origin = min(shown)
    for frame in window.frames:
        same = shown[min(shown, key=lambda seconds: abs(seconds - origin - frame.seconds))]
        exact = Frame(same, Orientation.of(same, 1), frame.seconds).view(box, 256, 256)
        assert cv2.PSNR(frame.view(box, 256, 256), exact) > cv2.PSNR(decode_jpeg(encode_jpeg(exact)), exact) + 4


@pytest.mark.parametrize("pixels, transfer", [("yuv420p", "bt709"), ("yuv420p10le", "bt709"), ("yuv420p10le", PQ)])
def test_outside_the_frame_is_black(upright, tmp_path, pixels, transfer):
    frame = first_frame(upright // 4 + 90, tmp_path, stored(f"setparams=color_trc={transfer}", pixels))
    assert not frame.view((-9000, 0, -8000, 1000), 64, 64).any()
    view = frame.view((-128, -128, 128, 128), 256, 256)
    assert not view[:124].any() and not view[:, :124].any() and view[132:, 132:].all()


@pytest.mark.parametrize(
    "width, height, matrix",
    [(1280, 720, "bt709"), (720, 1280, "bt709"), (1280, 536, "bt709"), (720, 576, "bt601"), (480, 640, "bt601")],
)
def test_untagged_colours_go_by_the_size(upright, tmp_path, width, height, matrix):
    picture = cv2.resize(upright, (width, height))
    untagged = f"scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown"
    frame = first_frame(picture, tmp_path, (*YUV, "-vf", untagged))
    assert np.abs(frame.whole(1280)[0].astype(int) - picture).mean() < 2


@pytest.mark.parametrize(
    "transfer, primaries, pixels",
    [
        (PQ, "bt2020", "yuv420p10le"),
        (PQ, "smpte432", "yuv444p10le"),
        (HLG, "bt2020", "yuv420p10le"),
        (HLG, "bt2020", "yuv420p"),
        ("bt709", "bt2020", "yuv420p10le"),
        ("bt709", "smpte432", "yuv420p"),
    ],
)
def test_hdr_and_wide_gamuts_look_like_their_sdr_source(upright, tmp_path, transfer, primaries, pixels):
    picture, box = upright // 2 + 70, (0, 0, 960, 720)  # below the highlights
    converted = f"zscale=t=linear:npl=203,format=gbrpf32le,zscale=p={primaries}:t={transfer}:m=bt2020nc:r=tv:npl=203"
    converted += ":agamma=0"  # or HLG's gamma is applied to each channel, against the standard
    plain = first_frame(picture, tmp_path, (*YUV, "-vf", AS_BT709))
    frame = first_frame(picture, tmp_path, (*YUV, "-vf", f"{AS_BT709},{converted},format={pixels}"))
    assert np.abs(frame.view(box, 960, 720).astype(int) - picture).mean() < 2
    for grey, expected in (frame.thumbnail, plain.thumbnail), (frame.grey_view(box, 64), plain.grey_view(box, 64)):
        assert grey.dtype == np.uint8 and np.abs(grey.astype(int) - expected).mean() < 5


@pytest.mark.parametrize("transfer, grey_card, white, peak", [(16, 0.38, 0.58, 0.75), (18, 0.38, 0.75, 1)])
def test_hdr_levels_are_those_of_bt2408_and_highlights_stay_apart(transfer, grey_card, white, peak):
    signals = np.r_[0, grey_card, np.linspace(white, peak, 5)]
    yuv = np.dstack(np.broadcast_arrays(64 + 876 * signals, 512, 512)).round().astype(np.uint16)
    shown = to_rgb(yuv, Colours(9, 9, transfer, full_range=False, bits=10))[0].astype(int)
    assert np.ptp(shown, axis=1).max() <= 1
    assert shown[0, 1] == 0 and shown[1, 1] == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=2)
    assert 225 < shown[2, 1] < 240 and (np.diff(shown[2:, 1]) > 0).all() and 250 < shown[-1, 1] < 255


@pytest.mark.parametrize("first, edge_px", [("tff", 32), ("bff", 48)])
@pytest.mark.parametrize("codec", [("mpeg2video", "-q:v", 1), ("libx264", "-crf", 4), ("prores",)], ids=lambda c: c[0])
def test_interlaced_video_shows_its_top_field_without_a_comb(tmp_path, first, edge_px, codec):
    edge = "color=s=128x96:r=50:d=0.4,format=yuv422p,geq='if(lt(X,32+16*N),235,16)':128:128"
    interlaced = ("-vf", f"interlace=scan={first}:lowpass=off", "-flags", "+ildct+ilme")
    ffmpeg("-f", "lavfi", "-i", edge, *interlaced, "-c:v", *codec, path := tmp_path / "clip.mov")
    frame = next(read_windows(Footage(path, ""), probe(path, needs_audio=False), range(1))).frames[0]
    picture = frame.whole(128)[0][:-1]
    assert picture[:, : edge_px - 2].min() > 235 and picture[:, edge_px + 2 :].max() < 20


def widths_px(path, windows=range(14)):
    read = read_windows(Footage(path, ""), probe(path, needs_audio=False), windows)
    return [frame and round(frame.size_px[0]) for window in read for frame in window.frames]


@pytest.mark.parametrize(
    "codec", [("mpeg2video", "-bf", 2), ("libx264",), ("libx265", "-x265-params", "log-level=none")], ids=lambda c: c[0]
)
def test_a_change_of_pixel_shape_is_followed_to_the_frame(tmp_path, codec):
    for part, shape in enumerate(["4/3", "16/9", "4/3"]):
        source = ("-f", "lavfi", "-i", f"testsrc=s=180x144:r=25:d=1.4,format=yuv420p,setdar={shape}")
        ffmpeg(*source, "-c:v", *codec, tmp_path / f"{part}.ts")
    (tmp_path / "parts.txt").write_text("".join(f"file {part}.ts\n" for part in range(3)))
    expected = [192] * 35 + [256] * 35 + [192] * 28
    ffmpeg("-f", "concat", "-i", tmp_path / "parts.txt", "-c", "copy", path := tmp_path / "all.ts")
    assert widths_px(path) == expected
    assert widths_px(path, range(8, 14)) == expected[56:]
    for name in ("remuxed.mkv", "remuxed.mp4"):
        ffmpeg("-i", path, "-c", "copy", tmp_path / name)
        assert widths_px(tmp_path / name) == expected


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4"])
@pytest.mark.parametrize("coded, shown, width_px", [("0", "16:9", 256), ("1", "16:9", 256), ("2", "5:4", 180)])
def test_a_container_overrides_its_streams_pixel_shape(tmp_path, name, coded, shown, width_px):
    ffmpeg("-f", "lavfi", "-i", f"testsrc=s=180x144:r=25:d=0.4,setsar={coded}", *YUV, tmp_path / "coded.mp4")
    ffmpeg("-i", tmp_path / "coded.mp4", "-c", "copy", "-aspect", shown, tmp_path / name)
    assert widths_px(tmp_path / name, range(1)) == [width_px] * 7
