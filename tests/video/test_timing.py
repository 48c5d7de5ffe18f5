"""Clips whose pictures and sound each tell the time, saved in many ways."""

import gc
from fractions import Fraction

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg

SECONDS = 8
H264 = ("-c:v", "libx264", "-preset", "veryfast", "-crf", 10, "-g", 50, "-sc_threshold", 0)
FLAC = ("-c:a", "flac")
AS_IT_IS = ("-fps_mode", "passthrough")


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    """The left half's grey counts whole seconds and the right half's counts frames. The sound is a chirp."""
    path = tmp_path_factory.mktemp("clock") / "clock.mkv"
    grey = "geq=lum='if(lt(X,32),24+floor(N/25)*20,24+mod(N,25)*8)':cb=128:cr=128"
    ffmpeg(
        *("-f", "lavfi", "-i", f"color=s=64x64:r=25:d={SECONDS},format=yuv420p,{grey}"),
        *("-f", "lavfi", "-i", f"aevalsrc='0.4*sin(2*PI*(300*t+150*t*t))':s=48000:d={SECONDS}"),
        *("-c:v", "ffv1", *FLAC, path),
    )
    return path


def shown_seconds(frame):
    grey = frame.grey_view((0, 0, 64, 64), 64).astype(float)
    return round((grey[:, 8:24].mean() - 24) / 20) + round((grey[:, 40:56].mean() - 24) / 8) / 25


def heard_seconds(audio):
    power = np.abs(np.fft.rfft(audio * np.hanning(len(audio)), 2**16)) ** 2
    peak = power > power.max() / 20
    return (np.average(np.fft.rfftfreq(2**16, 1 / 16000)[peak], weights=power[peak]) - 300) / 300 - 0.14


def whole_windows(path, indices=None, offset=0.0):
    info = probe(path)
    indices = indices or PAPER_SHAPE.windows_within(offset, offset + info.duration_seconds)
    windows = read_windows(Footage(path, path.name, offset), info, indices)
    return [window for window in windows if all(window.frames) and not window.audio_error]


def assert_on_time(windows, frame_within=0.001, audio_within=0.004):
    for window in windows:
        shown = [shown_seconds(frame) for frame in window.frames]
        assert shown == pytest.approx(window.start_seconds + np.arange(7) / 25, abs=frame_within)
        assert heard_seconds(window.audio) == pytest.approx(window.start_seconds, abs=audio_within)


FORMS = {
    "h264.mp4": H264,
    "hevc.mp4": ("-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=none:keyint=50"),
    "vp9.webm": ("-c:v", "libvpx-vp9", "-crf", 10, "-b:v", 0, "-deadline", "realtime", "-g", 50),
    "vorbis.webm": ("-c:v", "libvpx", "-qmax", 4, "-crf", 4, "-deadline", "realtime", "-c:a", "libvorbis"),
    "av1.mkv": ("-c:v", "libaom-av1", "-crf", 10, "-cpu-used", 8, "-usage", "realtime", "-g", 50, *FLAC),
    "fifty_fps.mov": (*H264, "-vf", "fps=50", "-ar", 44100),
    "ten_bit.mp4": (*H264, "-pix_fmt", "yuv420p10le"),
    "surround.mkv": (*H264, "-ac", 6, *FLAC),
    "eight_channels.mov": (*H264, "-ac", 8, "-c:a", "pcm_s24le"),
    "no_layout.mkv": (*H264, "-af", "pan=11C|c9=c0", "-c:a", "pcm_s16le"),
    "opposite_phase.mkv": (*H264, "-af", "pan=stereo|c0=c0|c1=-1*c0", *FLAC),
    "late_clock.mkv": (*H264, *FLAC, "-output_ts_offset", 3600),
    "raw.avi": ("-c:v", "ffv1", "-c:a", "pcm_s16le"),
    "h264_b_frames.avi": (*H264, "-bf", 3, "-x264-params", "b-adapt=0", "-c:a", "pcm_s16le"),
    "mpeg4_b_frames.avi": ("-c:v", "mpeg4", "-q:v", 1, "-bf", 2, "-c:a", "pcm_s16le"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_keeps_time_from_its_start_and_after_a_seek(clock, tmp_path, name):
    ffmpeg("-i", clock, *FORMS[name], tmp_path / name)
    windows, later = whole_windows(tmp_path / name), whole_windows(tmp_path / name, range(17, 22))
    assert len(windows) >= 27 and len(later) == 5
    assert_on_time(windows + later, audio_within=0.008)


@pytest.mark.parametrize("name, options", [("a.ts", H264), ("b.mpg", ("-q:v", 1, "-g", 60))])
def test_containers_without_an_index_give_the_same_windows_after_a_seek(clock, tmp_path, name, options):
    ffmpeg("-i", clock, *options, tmp_path / name)
    from_start = {window.index: window for window in whole_windows(tmp_path / name)}
    for first in (8, 14, 20):
        later = whole_windows(tmp_path / name, range(first, first + 3))
        assert len(later) == 3
        for window in later:
            twin = from_start[window.index]
            assert list(map(shown_seconds, window.frames)) == list(map(shown_seconds, twin.frames))
            assert heard_seconds(window.audio) == pytest.approx(heard_seconds(twin.audio), abs=0.001)
            assert heard_seconds(window.audio) == pytest.approx(shown_seconds(window.frames[0]), abs=0.021)


@pytest.mark.parametrize(
    "options, lost",
    [
        (("-af", "atrim=start=0.5"), {0, 1}),
        (("-vf", "trim=start=0.8", *AS_IT_IS), {0, 1, 2}),
        (("-af", "asetnsamples=480,aselect='not(between(t,3,3.6))'"), {10, 11, 12}),
        (("-vf", "select='not(between(t,3,3.7))'", *AS_IT_IS), {10, 11, 12, 13}),
        (("-af", "asetnsamples=480,volume=0:enable='between(t,1.1,1.7)'"), {4, 5}),
    ],
    ids=["late sound", "late picture", "gap in sound", "gap in picture", "muted"],
)
def test_a_late_start_or_a_gap_costs_its_own_windows_and_shifts_nothing(clock, tmp_path, options, lost):
    ffmpeg("-i", clock, *H264, *FLAC, *options, tmp_path / "clip.mkv")
    windows = whole_windows(tmp_path / "clip.mkv")
    assert set(range(28)) - {window.index for window in windows} == lost
    assert_on_time(windows)


def test_an_flv_whose_sound_starts_late_can_be_read_from_before_that(clock, tmp_path):
    ffmpeg("-i", clock, *H264, "-af", "atrim=start=4.4", "-c:a", "aac", tmp_path / "clip.flv")
    windows = whole_windows(tmp_path / "clip.flv", range(12, 22))
    assert {window.index for window in windows} >= set(range(17, 22))
    assert [w.index for w in windows] == [w.index for w in whole_windows(tmp_path / "clip.flv") if w.index < 22]


def test_sound_whose_timestamps_wander_and_come_back_has_no_gap(clock, tmp_path):
    wander = "asetnsamples=4800,asetpts='PTS+if(eq(mod(N/4800,3),1),0.04,0)/TB'"
    ffmpeg("-i", clock, *H264, "-af", wander, "-c:a", "pcm_s16le", tmp_path / "clip.mkv")
    windows = whole_windows(tmp_path / "clip.mkv")
    assert len(windows) == 28
    assert_on_time(windows)


@pytest.mark.parametrize("rate", ["15", "24000/1001", "30"])
def test_any_frame_rate_gives_the_nearest_picture(clock, tmp_path, rate):
    ffmpeg("-i", clock, *H264, "-vf", f"fps={rate}", tmp_path / "clip.mp4")
    windows = whole_windows(tmp_path / "clip.mp4")
    assert len(windows) >= 27
    for window in windows:
        slots = window.start_seconds + np.arange(7) / 25
        limit = 0.5 / float(Fraction(rate)) + 0.0011
        assert [frame.seconds for frame in window.frames] == pytest.approx(slots, abs=limit)


def test_reading_leaves_no_threads_to_hang_a_forked_process(clock):
    def read():
        return len(list(read_windows(Footage(clock, "clock"), probe(clock), range(3))))

    read()
    gc.collect()
    before = {thread.id for thread in psutil.Process().threads()}
    gc.disable()
    try:
        assert read() == 3
        assert {thread.id for thread in psutil.Process().threads()} <= before
    finally:
        gc.enable()


def test_a_cut_file_lies_on_the_whole_videos_grid(clock, tmp_path):
    ffmpeg("-i", clock, *H264, tmp_path / "whole.mp4")
    # Copied, so it holds pictures from the keyframe before, hidden before time 0.
    ffmpeg("-ss", 3.2, "-i", tmp_path / "whole.mp4", "-t", 3, "-c", "copy", tmp_path / "cut.mp4")
    windows = whole_windows(tmp_path / "cut.mp4", offset=3.2)
    assert [window.index for window in windows] == list(range(12, 22))
    assert_on_time(windows)


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(0, 86_400), st.floats(0, 30))
def test_windows_fill_a_stretch_without_leaving_it(start, length):
    windows = PAPER_SHAPE.windows_within(start, start + length)
    assert len(windows) >= length / 0.28 - 2
    if windows:
        assert start - 0.0011 <= PAPER_SHAPE.start_seconds(windows.start) < start + 0.28
        assert start + length - 0.28 < PAPER_SHAPE.start_seconds(windows.stop) <= start + length + 0.0011
