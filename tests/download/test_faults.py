"""The rules for outcomes, stops and pauses, on YouTube's reported texts."""

import errno
import threading

import pytest
from pydantic import ValidationError

from avgaze.labelers.errors import UserError
from avgaze.pipeline.download.call import Call
from avgaze.pipeline.download.errors import CircuitBreaker, HostError, diagnose
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.download.rate_limit import RateLimiter
from avgaze.pipeline.download.settings import DownloadSettings
from avgaze.pipeline.sources.clips import ClipError
from tests.download.clock import segment

YOUTUBE = Host(DownloadSettings())
GONE = ClipError("unavailable", "HTTP Error 404")
OUTDATED = ClipError("download_failed", "Requested format is not available")


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Video unavailable. This content isn’t available, try again later.", "throttled"),
        ("Sign in to confirm you’re not a bot. Use --cookies", "throttled"),
        ("Sign in to confirm your age.", "needs_account"),
        ("The uploader has not made this video available in your country", "needs_account"),
        ("Private video. Sign in if you've been granted access to this video", "unavailable"),
        ("Video unavailable. This video has been removed by the uploader", "unavailable"),
        ("Video unavailable", "download_failed"),
        ("Unable to download API page: HTTP Error 404: Not Found", "download_failed"),
        ("unable to download video data: HTTP Error 404: Not Found", "download_failed"),
        ("No video formats found\nWARNING: [youtube] HTTP Error 429: Too Many Requests", "throttled"),
        ("No video formats found\nWARNING: [youtube] Unable to download webpage: HTTP Error 404", "download_failed"),
    ],
)
def test_outcomes(tmp_path, text, outcome):
    assert diagnose(Call(f"ERROR: [youtube] abcdefghijk: {text}\n", 1, tmp_path), YOUTUBE).outcome == outcome


def test_a_full_disk_is_no_fault_of_the_clip(tmp_path):
    with pytest.raises(OSError) as error:
        diagnose(Call("ERROR: unable to write data: [Errno 28] No space left on device", 1, tmp_path), YOUTUBE)
    assert error.value.errno == errno.ENOSPC


def fail(run, error, videos, failed_before=False):
    for video in videos:
        run.failed(f"video{video}", error, failed_before)


def test_gone_videos_stop_only_an_unproven_host():
    proven = CircuitBreaker(YOUTUBE, True)
    fail(proven, GONE, range(500))
    fail(proven, ClipError("needs_account", "confirm your age"), range(500))
    assert not proven.video_ids
    with pytest.raises(HostError) as stop:
        fail(CircuitBreaker(YOUTUBE, False), GONE, range(500))
    assert len(stop.value.video_ids) == 25


def test_gone_videos_between_them_do_not_hide_identical_failures():
    run = CircuitBreaker(YOUTUBE, True)
    with pytest.raises(HostError, match="Update yt-dlp") as stop:
        for video in range(0, 40, 2):
            fail(run, OUTDATED, [video])
            fail(run, GONE, [video + 1])
    assert stop.value.video_ids == {f"video{video}" for video in range(0, 12, 2)}


def test_a_download_that_works_ends_the_run():
    run = CircuitBreaker(YOUTUBE, False)
    for first in range(0, 100, 20):
        fail(run, OUTDATED, range(first, first + 5))
        fail(run, ClipError("download_failed", "Video unavailable"), range(first + 5, first + 20))
        run.worked()
    assert run.host_proven and not run.video_ids


def test_videos_that_always_fail_do_not_block_a_rerun():
    run = CircuitBreaker(YOUTUBE, True)
    fail(run, OUTDATED, range(100), failed_before=True)
    with pytest.raises(HostError) as stop:
        fail(run, OUTDATED, range(100, 200))
    assert len(stop.value.video_ids) == 106


class Clock(threading.Event):
    """Time that passes only by waiting."""

    now = 0.0

    def wait(self, seconds):
        self.now += seconds


def test_pauses_double_to_half_an_hour_and_start_again_after_a_success():
    clock = Clock()
    rate_limiter = RateLimiter(12, clock, lambda: clock.now)
    assert [rate_limiter.wait_turn() for _ in range(3)] == [0, 12, 24]
    assert [rate_limiter.throttled(rate_limiter.wait_turn()) for _ in range(12)] == [2**n for n in range(1, 11)] + [
        1800,
        1800,
    ]
    paused_at = clock.now
    assert rate_limiter.throttled(paused_at - 1) is None
    rate_limiter.served(paused_at - 1)  # an older download that has only now finished
    assert rate_limiter.throttled_seconds > 3600
    assert rate_limiter.wait_turn() == paused_at + 1800
    rate_limiter.served(clock.now)
    assert (rate_limiter.throttled_seconds, rate_limiter.throttled(rate_limiter.wait_turn())) == (0, 2)


def test_only_youtube_is_paced_by_default():
    assert DownloadSettings().seconds_between_videos == 12
    assert DownloadSettings(url_template="https://host/{id}").seconds_between_videos == 0
    assert DownloadSettings(pace_seconds=0).seconds_between_videos == 0


def test_the_digest_follows_the_address_and_not_its_secrets():
    def digest(template):
        return Host(DownloadSettings(url_template=template)).digest

    assert digest("https://a:b@host/v/{id}?t=1") == digest("https://a:c@host/v/{id}?t=2")
    assert len({digest(f"https://host/{end}") for end in ("v/{id}", "w/{id}", "v?a={id}", "v?b={id}")}) == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"url_template": "https://u:SECRET@host/video.mp4"},
        {"url_template": "file:///SECRET/{id}"},
        {"url_template": "https://u:SECRET/@host/{id}"},
        {"yt_dlp_options": "--password 'SECRET"},
        {"yt_dlp_options": "--cookies=SECRET"},
    ],
)
def test_bad_settings_are_refused_unquoted(settings):
    with pytest.raises(ValidationError) as refusal:
        DownloadSettings(**settings)
    assert "SECRET" not in str(refusal.value)


def test_sections_never_bypass_a_proxy():
    with pytest.raises(UserError, match="--route whole"):
        Host(DownloadSettings(route="section", proxy="socks5://127.0.0.1:1080"))


def test_a_bare_video_unavailable_costs_one_request(downloader, monkeypatch):
    calls = []

    def answer(host, video_id, sections, folder, **limits):
        calls.append(video_id)
        return Call(f"ERROR: [youtube] {video_id}: Video unavailable", 1, folder)

    monkeypatch.setattr("avgaze.pipeline.download.downloader.call_yt_dlp", answer)
    with downloader().fetch([segment("a", 1, 4), segment("a", 50, 54)]) as errors:
        assert [(error.outcome, error.detail) for error in errors] == [("download_failed", "Video unavailable")] * 2
    assert calls == ["a"]


def test_a_mangled_id_costs_no_request(downloader, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.download.downloader.call_yt_dlp", None)
    with downloader(url_template=None).fetch([segment("1234", 1, 4)]) as (error,):
        assert error.outcome == "not_a_youtube_id"
