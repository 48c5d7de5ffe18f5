"""The rules for outcomes, stops and pauses, on YouTube's reported texts."""

import errno
import threading

import pytest
from pydantic import ValidationError

from avgaze.labelers.errors import UserError
from avgaze.pipeline.download.call import Call
from avgaze.pipeline.download.errors import CircuitBreaker, HostError, diagnose
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.download.outages import OutageCheck
from avgaze.pipeline.download.rate_limit import RateLimiter
from avgaze.pipeline.settings import DownloadSettings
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
        ("Video unavailable. The uploader has closed their YouTube account.", "unavailable"),
        ("This video is no longer available because the uploader has closed their YouTube account.", "unavailable"),
        ("The YouTube account associated with this video has been closed.", "unavailable"),
        ("This video contains content from SME, who has blocked it on copyright grounds", "unavailable"),
        ("It contains content from SME, who has blocked it in your country on copyright grounds", "needs_account"),
        ("Please sign in. Use --cookies-from-browser or --cookies for the authentication.", "needs_account"),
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
    assert DownloadSettings().seconds_between_videos == 15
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


def test_options_may_be_a_list():
    options = ["--add-headers", "X-Key: it's two words", "--retries", 5]
    assert Host(DownloadSettings(yt_dlp_options=options)).options == list(map(str, options))
    with pytest.raises(ValidationError, match="avgaze itself"):
        DownloadSettings(yt_dlp_options=["--proxy", "http://127.0.0.1"])


def test_sections_never_bypass_a_proxy():
    with pytest.raises(UserError, match="--route whole"):
        Host(DownloadSettings(route="section", proxy="socks5://127.0.0.1:1080"))


def test_a_bare_video_unavailable_costs_one_request(downloader, monkeypatch):
    calls = answer_with(monkeypatch, "ERROR: [youtube] {}: Video unavailable".format)
    with downloader().fetch([segment("a", 1, 4), segment("a", 50, 54)]) as errors:
        assert [(error.outcome, error.detail) for error in errors] == [("download_failed", "Video unavailable")] * 2
    assert calls == ["a"]


def answer_with(monkeypatch, answer):
    """Stands in for yt-dlp. `answer` gives a video's output, and the list that is returned gets each video asked."""
    calls = []

    def call(host, video_id, sections, folder, **limits):
        calls.append(video_id)
        return Call(output := answer(video_id), int("ERROR" in output), folder)

    monkeypatch.setattr("avgaze.pipeline.download.downloader.call_yt_dlp", call)
    return calls


def outcome_of(fetcher, video_id):
    with fetcher.fetch([segment(video_id, 1, 4)]) as (error,):
        return error.outcome


BOT = "ERROR: [youtube] {}: Sign in to confirm you’re not a bot. Use --cookies-from-browser"


def test_a_lasting_block_is_named_at_once_and_stops_a_run_in_which_nothing_worked(downloader, notes, monkeypatch):
    calls, fetcher = answer_with(monkeypatch, BOT.format), downloader(proven=True)
    assert outcome_of(fetcher, "a") == "throttled"
    assert "--cookies, --proxy" in notes[0]
    with pytest.raises(HostError, match="lasting block") as stop:
        for video_id in "bcdef":
            outcome_of(fetcher, video_id)
    assert (calls, stop.value.video_ids) == (list("aabbcc"), set("abc"))
    assert sum("lasting block" in note for note in notes) == 1


def test_videos_that_alone_meet_a_check_for_bots_do_not_stop_a_rerun(downloader, monkeypatch):
    answer_with(monkeypatch, lambda video_id: "" if video_id == "good" else BOT.format(video_id))
    (fetcher := downloader(proven=True)).remember("good")
    assert [outcome_of(fetcher, video_id) for video_id in "abcd"] == ["throttled"] * 4


@pytest.mark.parametrize(
    ("text", "closed"),
    [("Unable to download webpage: HTTP Error 404: Not Found", "unavailable"), ("Please sign in.", "needs_account")],
)
def test_a_refusal_stands_only_while_a_video_that_worked_is_offered(downloader, monkeypatch, text, closed):
    offered = {"old"}
    answer_with(monkeypatch, lambda video_id: "" if video_id in offered else f"ERROR: {text}")
    fetcher = downloader(proven=True)
    fetcher.remember("old")
    fetcher.remember("removed_since")
    assert outcome_of(fetcher, "a") == closed
    offered.clear()
    assert outcome_of(fetcher, "b") == "throttled"
    offered.add("old")
    assert outcome_of(fetcher, "c") == "throttled"  # the host may have come back only after it refused this one
    assert outcome_of(fetcher, "d") == closed
    offered.clear()
    with pytest.raises(HostError, match="host is down"):
        for number in range(10):
            outcome_of(fetcher, f"video{number}")


def test_an_answer_about_the_video_itself_costs_no_second_request(downloader, monkeypatch):
    calls = answer_with(monkeypatch, "ERROR: [youtube] {}: Private video".format)
    (fetcher := downloader(proven=True)).remember("old")
    assert (outcome_of(fetcher, "a"), calls) == ("unavailable", ["a"])


@pytest.mark.parametrize("was_down", [False, True])
def test_misses_before_the_first_download_are_trusted_only_if_they_repeat(was_down):
    check = OutageCheck(lambda video_id: was_down and video_id == "c", host_proven=False)
    assert all(check.confirms(video_id, 0) for video_id in "abcd")
    check.worked("good", 1)
    assert check.trusts_early_answers != was_down


def test_each_warning_is_shown_once(downloader, notes, monkeypatch):
    output = (
        "WARNING: [generic] Falling back on generic information extractor\n"
        "WARNING: [youtube] No supported JavaScript runtime could be found. See  https://example.invalid/EJS\n"
        "WARNING: [youtube] {0}: Some tv client https formats have been skipped as they are missing a URL.\n"
        "WARNING: [youtube] The provided YouTube account cookies are no longer valid.\n"
        "ERROR: [youtube] {0}: Private video"
    )
    answer_with(monkeypatch, output.format)
    fetcher = downloader(proven=True)
    for video_id in ("first_video", "other_video"):
        outcome_of(fetcher, video_id)
    assert [note.split()[2:4] for note in notes] == [["No", "supported"], ["Some", "tv"], ["The", "provided"]]


def test_a_mangled_id_costs_no_request(downloader, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.download.downloader.call_yt_dlp", None)
    with downloader(url_template=None).fetch([segment("1234", 1, 4)]) as (error,):
        assert error.outcome == "not_a_youtube_id"
