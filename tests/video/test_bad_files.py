import pytest

from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg
from tests.video_host import VideoHost

SOURCES = ("-f", "lavfi", "-i", "testsrc=s=160x120:r=25:d=4", "-f", "lavfi", "-i", "sine=d=4")


def outcome(path):
    with pytest.raises(ClipError) as caught:
        probe(path)
    return caught.value.outcome


@pytest.mark.parametrize(
    "content, expected", [(b"", "empty"), (b"<html></html>", "not_video"), (bytes(9999), "not_video")]
)
def test_what_is_no_video(tmp_path, content, expected):
    (tmp_path / "clip.mp4").write_bytes(content)
    assert outcome(tmp_path / "clip.mp4") == expected


def test_a_missing_file_or_stream_is_named(tmp_path):
    ffmpeg(*SOURCES, "-an", tmp_path / "mute.mp4")
    ffmpeg(*SOURCES, "-vn", tmp_path / "blind.mp4")
    ffmpeg(*SOURCES[:4], "-frames:v", 1, tmp_path / "photo.jpg")
    found = [outcome(tmp_path / name) for name in ("mute.mp4", "blind.mp4", "photo.jpg", "absent.mp4")]
    assert found == ["no_audio", "not_video", "not_video", "unreadable"]


@pytest.mark.parametrize(
    "name, options", [("a.mp4", ()), ("b.mp4", ("-movflags", "faststart")), ("c.mkv", ()), ("d.avi", ())]
)
@pytest.mark.parametrize("share", [0.3, 0.7])
def test_a_partial_copy_is_truncated(tmp_path, name, options, share):
    ffmpeg(*SOURCES, *options, path := tmp_path / name)
    assert probe(path).duration_seconds == pytest.approx(4, abs=0.1)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert outcome(path) == "truncated"


def test_a_whole_file_is_not_truncated_whatever_length_it_states(tmp_path):
    ffmpeg(*SOURCES, tmp_path / "whole.mp4")
    # A copied cut hides its run-up, and Matroska then counts that in its duration.
    ffmpeg("-ss", 2.5, "-i", tmp_path / "whole.mp4", "-c", "copy", tmp_path / "cut.mp4")
    ffmpeg("-i", tmp_path / "cut.mp4", "-c", "copy", tmp_path / "cut.mkv")
    ffmpeg("-i", tmp_path / "whole.mp4", "-c", "copy", "-live", 1, tmp_path / "live.mkv")
    (tmp_path / "trailer.mp4").write_bytes((tmp_path / "whole.mp4").read_bytes() + b"a camera's own notes")
    for name in ("cut.mkv", "live.mkv", "trailer.mp4"):
        assert probe(tmp_path / name).duration_seconds == pytest.approx(4, abs=0.15), name


def test_damage_costs_the_pictures_that_it_smears(tmp_path):
    ffmpeg(*SOURCES, "-c:v", "libx264", "-g", 25, "-bsf:v", "noise='if(eq(n,30),30,0)'", path := tmp_path / "clip.mp4")
    windows = read_windows(Footage(path, ""), probe(path), range(14))
    broken = {window.index for window in windows if not all(window.frames)}
    assert {5, 6} <= broken <= {3, 4, 5, 6, 7}


@pytest.mark.parametrize("name", ["clip.ts", "clip.mpg"])
def test_recordings_joined_end_to_end_are_refused_and_the_cure_works(tmp_path, name):
    ffmpeg(*SOURCES, path := tmp_path / name)
    path.write_bytes(2 * path.read_bytes())
    assert outcome(path) == "clock_restarts"
    ffmpeg("-fflags", "+genpts", "-i", path, "-c", "copy", tmp_path / "mended.mkv")
    assert probe(tmp_path / "mended.mkv").duration_seconds == pytest.approx(8, abs=0.2)


def test_huge_frames_are_refused(tmp_path):
    big = ("-f", "lavfi", "-i", "color=s=8192x4320:d=0.04")
    ffmpeg(*big, *SOURCES[4:], "-c:v", "libx264", "-preset", "ultrafast", tmp_path / "huge.mp4")
    assert outcome(tmp_path / "huge.mp4") == "too_large"


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
def test_a_playlist_opens_no_url_and_no_other_file(tmp_path, name):
    ffmpeg(*SOURCES, tmp_path / "other.ts")
    with VideoHost(tmp_path) as host:
        for target in (host.template(".ts").format(id="other"), "other.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile {target}\n",
            ):
                (tmp_path / name).write_text(text)
                assert outcome(tmp_path / name) == "not_video"
        assert not host.requests
