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
        ("xaa/-a_1_2_030.030000-036.745044.mp4", 30.03, 6.715044),
        ("-a_1_2/-a_1_2_30.03_36.745044_video.mp4", 30.03, 6.715044),
        ("-a_1_2_30030_36745.mp4", 30.03, 6.715044),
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
        find(tmp_path, *names, "-a_1_2_31.0_36.745044.mp4", "-a_1_2_24.0_30.5.mp4", "-a_1_2_30.03_36.75_face.mp4")
    assert missing.value.outcome == "not_in_folder"


def test_a_rows_number_may_stand_before_an_id_that_starts_with_digits(tmp_path):
    for name in ("0000001_12_abcdefgh_6.000_10.000.mp4", "34_abcdefgh_6.000_10.000.mp4"):
        (tmp_path / name).touch()
    for video_id in ("12_abcdefgh", "34_abcdefgh"):
        assert video_id in LocalVideos(tmp_path).find(Segment(video_id, 6, 10, (0, 0), 1)).path.name
    assert "abcdefgh" not in LocalVideos(tmp_path).video_ids


@pytest.mark.parametrize(
    "names",
    [
        ("s01/-a_1_2.mpg", "s02/-a_1_2.mpg"),
        ("-a_1_2.mp4", "-a_1_2.webm"),
        ("-a_1_2.mp4", "Talk [-a_1_2].mp4"),
        ("s01/-a_1_2_30.03_36.75.mp4", "s02/-a_1_2_30.030000-36.745044.mp4"),
        ("s01/-a_1_2_20.0_40.0.mp4", "s02/-a_1_2_25.0_50.0.mp4"),
    ],
)
def test_two_files_for_one_row_must_have_the_same_bytes(tmp_path, names):
    find(tmp_path, *names)
    (tmp_path / names[1]).write_bytes(b"another recording")
    with pytest.raises(ClipError) as refusal:
        find(tmp_path)
    assert refusal.value.outcome == "ambiguous_file" and all(name in refusal.value.detail for name in names)


def test_a_download_that_was_set_aside_yields_to_the_users_file(tmp_path):
    find(tmp_path, "avgaze-downloads/-a_1_2.mp4")
    (tmp_path / "-a_1_2.mp4").write_bytes(b"the user's")
    assert find(tmp_path).path == tmp_path / "-a_1_2.mp4"


def test_rounded_times_that_fit_two_rows(tmp_path):
    (tmp_path / "a_6_10.mp4").touch()
    exact, near, far = (Segment("a", 6 + late, 10 + late, (0, 0), 1) for late in (0, 0.2, 0.4))
    assert LocalVideos(tmp_path).find(near, [exact, near]).offset_seconds == 6
    with pytest.raises(ClipError, match="ambiguous_file"):
        LocalVideos(tmp_path).find(near, [near, far])


def test_a_file_that_no_row_can_find_is_named(tmp_path):
    for name in ("abcdefghijk.mp4", "movie_ABCDEFGHIJK_full.mp4"):
        (tmp_path / name).touch()
    assert LocalVideos(tmp_path).misnamed(["abcdefghijk", "not_present"]) is None
    assert LocalVideos(tmp_path).misnamed(["abcdefghijk", "ABCDEFGHIJK"]) == "movie_ABCDEFGHIJK_full.mp4"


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
