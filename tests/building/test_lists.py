"""Builds from AVSpeech lists, with real yt-dlp against a host on loopback."""

import functools
import shutil
import threading

import pytest

from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.execution.ordered import InOrder
from avgaze.pipeline.quality.verification import verify_corpus
from avgaze.pipeline.stages.estimate import estimate
from tests import corpora
from tests.corpora import ffmpeg, outcomes, rows
from tests.video_host import ANY, VideoHost

build = functools.partial(corpora.build, speaker_check=False)


@pytest.fixture
def listing(tmp_path):
    def listing(*entries):
        lines = (entry if entry.count(",") == 4 else f"{entry},0,1.44,0.5,0.45" for entry in entries)
        (tmp_path / "list.csv").write_text("\n".join(lines))
        return tmp_path / "list.csv"

    return listing


@pytest.fixture
def host(rendered):
    with VideoHost(rendered) as host:
        yield host


def fetch(corpus, path, host, **settings):
    return build(corpus, path, **{"labelers": "embedded", "url_template": host.template(".mp4")} | settings)


def by_line(corpus):
    return [outcome for _, outcome in sorted(outcomes(corpus).items())]


def clips_of(corpus):
    return open_corpus(corpus).manifest.funnel.clips


def test_a_new_corpus_from_a_list_must_name_its_labelers(listing, corpus, rendered):
    with pytest.raises(UserError, match="must name its labelers"):
        build(corpus, listing("speaker_000"), videos=rendered)
    assert not corpus.exists()


def test_each_row_has_an_outcome_and_no_chunk_comes_twice(listing, corpus, rendered):
    overlapping = ["speaker_000,0,0.9,0.5,0.45", "speaker_000,0.5,1.44,0.5,0.45"]
    odd = ["speaker_001,0,1.44,0.05,0.1", "speaker_002,5,8,0.5,0.5", "speaker_002,0,1,7,0.5"]
    path = listing(*overlapping, "speaker_003", "speaker_003", *odd, "absent_0001", "absent_0002")
    build(corpus, path, videos=rendered, labelers="embedded")
    expected = ["done", "done", "done", "duplicate", "no_face_at_point", "past_video_end", "bad_row"]
    assert by_line(corpus) == ["not_in_folder", *expected] and sum(clips_of(corpus).values()) == 9
    assert [row["start_seconds"] for row in rows(corpus)][:5] == [0, 0.28, 0.56, 0.84, 1.12]
    assert len(rows(corpus)) == 9 and not verify_corpus(open_corpus(corpus)).errors


def test_a_mended_row_and_a_file_that_arrives_later_are_taken_up(listing, corpus, clips):
    build(corpus, listing("speaker_000", "#NAME?", "newcomer_01"), videos=clips, labelers="embedded")
    assert clips_of(corpus) == {"done": 1, "bad_row": 1, "not_in_folder": 1}
    shutil.copy(clips / "speaker_002.mp4", clips / "newcomer_01.mp4")
    build(corpus, listing("speaker_000", "speaker_001", "newcomer_01"), videos=clips)
    assert clips_of(corpus) == {"done": 3}


def test_failures_are_told_apart_and_asked_again_by_their_kind(listing, corpus, host):
    path = listing("speaker_000", "gone_4_good", "speaker_001")
    host.errors["speaker_001"] = 500
    asked = []
    for _ in range(3):
        fetch(corpus, path, host, max_attempts=2, route="whole")
        asked.append(set(host.requests))
        host.requests.clear()
    assert by_line(corpus) == ["done", "unavailable", "download_failed"]
    assert asked[1:] == [{"speaker_001"}, set()]
    host.errors.clear()
    fetch(corpus, path, host, max_attempts=2, retry=["download_failed"])
    assert by_line(corpus) == ["done", "unavailable", "done"]
    assert not list(corpus.rglob("*.mp4"))


def test_a_mistyped_template_buries_nothing(listing, corpus, host):
    path = listing("speaker_000")
    with pytest.raises(UserError):
        fetch(corpus, path, host, url_template=host.template(".mp5"))
    assert by_line(corpus) == ["not_found"]
    fetch(corpus, path, host)
    assert by_line(corpus) == ["done"]


def test_a_dead_host_stops_the_build_and_costs_no_attempt(listing, corpus, host):
    names = [f"video_{number:05d}" for number in range(7)]
    host.errors = dict.fromkeys(names, 500)
    with pytest.raises(UserError, match="500"):
        fetch(corpus, listing(*names), host, max_attempts=1, route="whole")
    host.errors.clear()
    fetch(corpus, listing(*names, "speaker_000"), host, max_attempts=1, route="whole")
    assert clips_of(corpus) == {"done": 1, "unavailable": 7}


def test_an_outage_closes_no_video(listing, corpus, host):
    fetch(corpus, listing("speaker_000"), host)
    path = listing("speaker_000", "speaker_001", "gone_4_good")
    host.errors[ANY] = 404
    with pytest.raises(UserError, match="2 throttled"):
        fetch(corpus, path, host)
    host.errors.clear()
    fetch(corpus, path, host)
    assert by_line(corpus) == ["done", "done", "unavailable"]


def test_work_goes_on_past_a_slow_item_and_is_taken_in_order():
    last_started = threading.Event()

    def work(item):
        if item == 19:
            last_started.set()
        return item > 0 or last_started.wait(60)

    with InOrder(range(20), work, 3, 4, threading.Event(), last_started.set, needs_more=lambda _: True) as loop:
        assert list(loop) == [(item, True) for item in range(20)]


def test_doubtful_files_give_no_rows_until_they_are_mended(listing, corpus, rendered, tmp_path):
    for number, folder in enumerate([tmp_path / "videos/s01", tmp_path / "videos/s02"]):
        folder.mkdir(parents=True)
        shutil.copy(rendered / f"speaker_00{number}.mp4", folder / "cam.mp4")
    ffmpeg("-i", rendered / "speaker_002.mp4", "-c", "copy", tmp_path / "videos/already_cut.mp4")
    path = listing("cam", "already_cut,28,29.44,0.5,0.45", "already_cut,56,60,0.5,0.45")
    build(corpus, path, videos=tmp_path / "videos", labelers="embedded")
    assert by_line(corpus) == ["ambiguous_file", "done", "not_in_folder"]
    assert [row["start_seconds"] for row in rows(corpus)] == pytest.approx([28, 28.28, 28.56, 28.84, 29.12])
    shutil.rmtree(tmp_path / "videos/s02")
    build(corpus, path, videos=tmp_path / "videos")
    assert by_line(corpus) == ["done", "done", "not_in_folder"]


def test_no_request_is_spent_beyond_the_target_or_twice(listing, corpus, host):
    path = listing(*(f"speaker_00{number}" for number in range(3)))
    fetch(corpus, path, host, chunks=2, chunks_per_video=4)
    [(first, requests)] = host.requests.items()
    fetch(corpus, path, host, chunks=7)
    assert len(rows(corpus)) == 7 and len(host.requests) == 2 and host.requests[first] == requests


def test_rows_that_the_quota_does_not_need_are_not_fetched_and_share_a_lost_videos_fate(listing, corpus, host):
    entries = [f"{video},{start / 100},1.44,0.5,0.45" for video in ("speaker_000", "gone_4_good") for start in range(5)]
    fetch(corpus, listing(*entries), host, chunks_per_video=2)
    assert clips_of(corpus) == {"done": 1, "over_quota": 1, "not_needed": 3, "unavailable": 5}


def test_only_as_many_rows_are_read_as_fill_the_quota_however_the_build_is_run(listing, rendered, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    ffmpeg("-stream_loop", 7, "-i", rendered / "speaker_000.mp4", "-preset", "ultrafast", videos / "long_video.mp4")
    path = listing(*(f"long_video,{1.4 * row:.2f},{1.4 * row + 0.86:.2f},0.5,0.45" for row in range(8)))
    settings = {"videos": videos, "labelers": "embedded", "chunks_per_video": 10, "max_pose_std": 100}
    build(whole := tmp_path / "whole", path, **settings)
    assert len(rows(whole)) == 10 and clips_of(whole).keys() == {"done", "not_needed"}
    assert clips_of(whole)["not_needed"] in (3, 4)  # a row has three windows, and may lose one where the clip repeats
    for target in (2, 10):
        build(stepped := tmp_path / "stepped", path, chunks=target, workers=2, **settings)
    assert rows(stepped) == rows(whole) and outcomes(stepped) == outcomes(whole)


def test_a_dry_run_estimates_and_writes_nothing(listing, corpus):
    path = listing(*(f"video_{number:05d},0,100,0.5,0.5" for number in range(2000)))
    text = estimate([path], corpus, Settings(chunks=7000))
    assert "7,000 new chunks, 1,000 video requests, 4.2 hours" in text and not corpus.exists()


def test_a_dry_run_counts_only_the_videos_in_the_folder(listing, corpus, rendered):
    path = listing(*(f"speaker_{number:03d},0,100,0.5,0.5" for number in range(2000)))
    assert "40 new chunks, 0 video requests" in estimate([path], corpus, Settings(videos=rendered))
