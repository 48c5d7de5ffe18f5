from pathlib import Path

import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.clips import ClipError, Segment
from avgaze.pipeline.sources.local import LocalVideos, files_of, parse_cut_name

ROW = Segment("-a_1_2", 30.03, 36.745044, (0.5, 0.5), 1)


def find(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return LocalVideos(folder).find(ROW)


@pytest.mark.parametrize(
    ("name", "offset", "length"),
    [
        ("-a_1_2.webm", 0, None),
        ("deep/-a_1_2.MP4", 0, None),
        ("A talk. Part 1 [-a_1_2].mkv", 0, None),
        ("-a_1_2_30.030000_36.745044.mp4", 30.03, 6.715044),
        ("-a_1_2_30.03_36.75.mp4", 30.03, 6.715044),
        ("-a_1_2_30.03_36.74.mp4", 30.03, 6.715044),
        ("-a_1_2_30.030000000000001_36.7450440.mp4", 30.03, 6.715044),
        ("-a_1_2_25.000000_37.300000.mkv", 25, 12.3),
        ("-a_1_2_30.000000_37.000000.mkv", 30, 7),
        ("-a_1_2_30_37.mkv", 30.03, 6.715044),
        ("-a_1_2_-0.021000_40.000000.mkv", -0.021, 40.021),
    ],
)
def test_names(tmp_path, name, offset, length):
    footage = find(tmp_path, name)
    assert (footage.path, footage.source, footage.offset_seconds) == (tmp_path / name, Path(name).name, offset)
    assert getattr(footage, "expected_seconds", None) == pytest.approx(length)


def test_the_rows_own_cut_comes_first_and_a_longer_cut_last(tmp_path):
    for name in ("-a_1_2_20.0_40.0.mp4", "-a_1_2.mp4", "-a_1_2_30.03_36.745.mp4"):
        assert find(tmp_path, name).path.name == name


def test_near_misses_are_not_taken(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    names = ["-a_1_2.m4a", "-a_1_2.mp4.part", "-a_1_2.f137.mp4", "-A_1_2.mp4", ".trash/-a_1_2.mp4"]
    with pytest.raises(ClipError) as missing:
        find(tmp_path, *names, "-a_1_2_31.0_36.745044.mp4", "-a_1_2_24.0_30.5.mp4")
    assert missing.value.outcome == "not_in_folder"


def test_a_videos_files_are_found_and_no_others(tmp_path):
    own = ["-a_1_2.mp4", "-a_1_2_1.000000_9.000000.mkv"]
    find(tmp_path, *own, "-a_1_23.mp4", "-a_1_2_3_4.mp4", "-a_1_2_3_1.000000_9.000000.mkv")
    assert [path.name for path in files_of(tmp_path, ROW.video_id)] == own


def test_a_missing_folder(tmp_path):
    with pytest.raises(UserError, match="not a folder"):
        LocalVideos(tmp_path / "typo")


def test_parse_cut_name():
    assert parse_cut_name(Path("x/-wux_1_2IWs_30.030000_36.7.mp4")) == ("-wux_1_2IWs", 30.03, 36.7)
    for name in ("interview_1_2024_05.mp4", "short_1.0_2.0.mp4", "abcdefghijk_5.0_2.0.mp4", "abcdefghijk.mp4"):
        assert parse_cut_name(Path(name)) is None
