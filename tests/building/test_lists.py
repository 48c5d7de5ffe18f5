"""Builds from AVSpeech lists, with real yt-dlp against a host on loopback."""

import shutil

import pytest

from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.quality.verification import verify_corpus
from avgaze.pipeline.stages.estimate import estimate
from tests.corpora import build, outcomes, rows
from tests.video_host import VideoHost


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


def test_no_request_is_spent_beyond_the_target_or_twice(listing, corpus, host):
    path = listing(*(f"speaker_00{number}" for number in range(3)))
    fetch(corpus, path, host, chunks=2, chunks_per_video=4)
    [(first, requests)] = host.requests.items()
    fetch(corpus, path, host, chunks=7)
    assert len(rows(corpus)) == 7 and len(host.requests) == 2 and host.requests[first] == requests


def test_rows_that_the_quota_does_not_need_are_not_fetched_and_share_a_lost_videos_fate(listing, corpus, host):
    entries = [f"{video},{start / 100},1.44,0.5,0.45" for video in ("speaker_000", "gone_4_good") for start in range(5)]
    fetch(corpus, listing(*entries), host, chunks_per_video=2)
    assert clips_of(corpus) == {"done": 1, "duplicate": 2, "not_needed": 2, "unavailable": 5}


def test_a_dry_run_estimates_and_writes_nothing(listing, corpus):
    path = listing(*(f"video_{number:05d},0,100,0.5,0.5" for number in range(2000)))
    text = estimate([path], corpus, Settings(chunks=7000))
    assert "7,000 new chunks, 1,000 video requests, 3.3 hours" in text and not corpus.exists()


def test_a_dry_run_counts_only_the_videos_in_the_folder(listing, corpus, rendered):
    path = listing(*(f"speaker_{number:03d},0,100,0.5,0.5" for number in range(2000)))
    assert "40 new chunks, 0 video requests" in estimate([path], corpus, Settings(videos=rendered))
