"""Where a user's cut lies in its video, on files that ffmpeg cut in the ways that downloaders do."""

import random

import pytest

from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.sources.local import LocalVideos, parse_cut_name
from avgaze.pipeline.sources.placement import place, read_edges
from avgaze.pipeline.video.container import probe
from tests.download.clock import H264, clock_errors, ffmpeg, segment

ID = "-clockclip1"
COPY = ("-c", "copy")


def cut(source, target, start, seconds, *encoding):
    ffmpeg("-ss", start, "-i", source, "-t", seconds, *encoding, target)


def placed(folder, row, *others):
    """The row's footage, or the outcome that refuses it."""
    try:
        footage = LocalVideos(folder).find(row, [row, *others])
        info = probe(footage.path)
        return place(footage, info.duration_seconds, lambda: read_edges(footage.path, info), row)
    except ClipError as error:
        return error.outcome


def error_seconds(footage, row):
    return max(clock_errors(footage, segment(ID, row.start_seconds + 0.1, row.end_seconds - 0.1), 30))


@pytest.mark.parametrize(
    ("source", "suffix", "options"),
    [
        (".mp4", ".mkv", ()),
        (".mp4", ".mkv", ("-copyts",)),
        (".mp4", ".ts", ()),
        (".mp4", ".mp4", ()),
        (".mp4", ".mp4", ("-avoid_negative_ts", "make_zero")),
        (".webm", ".webm", ()),
    ],
)
def test_a_cut_without_re_encoding_keeps_its_true_times(clocks, tmp_path, source, suffix, options):
    draw = random.Random(source + suffix)
    for start in (5.7, 10.06, 3.2, *(round(draw.uniform(0, 17), 3) for _ in range(3))):
        row = segment(ID, start, round(start + draw.uniform(3, 6), 3))
        path = tmp_path / f"{ID}_{start}_{row.end_seconds}{suffix}"
        ffmpeg("-ss", start, "-to", row.end_seconds, "-i", clocks / (ID + source), *COPY, *options, path)
        assert error_seconds(placed(tmp_path, row), row) < 0.035
        path.unlink()


def test_real_cuts_keep_their_start_though_their_length_was_rounded_up(shared):
    paths = [path for path in (shared / "data/video").iterdir() if parse_cut_name(path)]
    assert len(paths) == 4
    for video_id, start, end in map(parse_cut_name, paths):
        assert placed(shared / "data/video", segment(video_id, start, end)).offset_seconds == start


@pytest.mark.parametrize(
    ("name", "row", "made", "encoding", "expected"),
    [
        ("_6.3_9.9.mkv", (6.3, 9.9), (6.3, 3.6), H264, None),
        ("_6.3_9.9.mp4", (6.3, 9.9), (6.3, 4), H264, None),  # its length rounded up
        ("_6.3_9.9.mp4", (6.3, 9.9), (6.3, 3), H264, None),  # it stops early
        ("_6_10.mp4", (6.3, 9.9), (6, 4), H264, None),  # cut at the rounded times
        ("_6.3_9.9.mp4", (6.3, 9.9), (5.9, 4.4), H264, "wrong_length"),  # with margins
        ("_6.3_9.9.mp4", (6.3, 9.9), (0, 24), COPY, "wrong_length"),  # not cut at all
        ("_11.0_14.0.mkv", (11, 14), (6, 8), COPY, "wrong_length"),  # from an earlier keyframe than the last
        ("_6.0_16.0.mkv", (6, 16), (6, 5), COPY, "wrong_length"),  # neither end is the row's
        (".mp4", (3, 11), (3, 8), H264, None),
        (".mp4", (0.2, 4.2), (0.2, 4), H264, None),
        (".mp4", (0.3, 3.9), (0.3, 4), COPY, "ambiguous_file"),
        (".mp4", (16.2, 19.9), (16.2, 4), COPY, None),
        (".mkv", (15.7, 19.7), (15.7, 4), COPY, None),
        (".mkv", (5.7, 13.7), (5.7, 8), COPY, "ambiguous_file"),
        (".mp4", (3, 11), (2.5, 9), H264, "ambiguous_file"),
        (".mp4", (0.5, 8), (0, 8), H264, None),  # whole videos
        (".mp4", (0.1, 8.04), (0, 8), H264, None),
        (".mp4", (4, 8.2), (0, 8), H264, None),
        (".mp4", (21, 26), (0, 24), COPY, None),
    ],
)
def test_a_file_is_placed_by_evidence_or_refused(clocks, tmp_path, name, row, made, encoding, expected):
    cut(clocks / f"{ID}.mp4", tmp_path / (ID + name), *made, *encoding)
    footage = placed(tmp_path, segment(ID, *row))
    if expected:
        assert footage == expected
    else:
        assert error_seconds(footage, segment(ID, row[0], min(row[1], sum(made)))) < 0.035


def test_a_file_without_times_is_judged_by_all_the_rows_of_its_video(clocks, tmp_path):
    cut(clocks / f"{ID}.mp4", tmp_path / f"{ID}.mp4", 12, 6, *H264)
    own, longer, as_long, inside = (segment(ID, *span) for span in [(12, 18), (3, 20), (30, 36), (1, 4)])
    assert placed(tmp_path, own, longer).offset_seconds == 12
    assert placed(tmp_path, longer, own) == "not_in_folder"
    assert {placed(tmp_path, own, as_long), placed(tmp_path, inside, own)} == {"ambiguous_file"}
