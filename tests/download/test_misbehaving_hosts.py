"""Real yt-dlp and ffmpeg against a loopback host that does not."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.download.downloader import Closed, HostError
from tests.download.clock import clock_errors, segment
from tests.video_host import DROP, NO_RANGE, STALL

ID = "-clockclip1"
WANTED = segment(ID, 13.4, 17.4)


def fetch_one(fetcher, wanted=WANTED, **options):
    with fetcher.fetch([wanted], **options) as (result,):
        return getattr(result, "outcome", None) or max(clock_errors(result, wanted, 30)) < 0.002


def assert_all_end(processes):
    def running():
        try:
            return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 20  # sooner than a stalled ffmpeg gives up by itself
    while running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not running()


def test_404_is_asked_once_and_is_suspect_until_a_download_works(downloader, host):
    fetcher = downloader()
    assert fetch_one(fetcher, segment("gone", 1, 4)) == "unavailable"
    assert (host.requests["gone"], fetcher.host_proven, fetcher.suspect_video_ids) == (1, False, {"gone"})
    assert "Check --url-template" in str(fetcher.explain_failures())
    assert fetch_one(fetcher) is True
    assert (fetcher.host_proven, fetcher.suspect_video_ids, fetcher.explain_failures()) == (True, set(), None)


def test_429_to_yt_dlp_or_to_ffmpeg_is_waited_out(downloader, host, notes):
    host.errors[ID] = [429, None, 429]
    assert fetch_one(downloader()) is True
    assert [note.split()[-2] for note in notes] == ["0.01", "0.02"]


def test_a_video_that_is_always_throttled_is_left_open(downloader, host, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.download.downloader._THROTTLED_TRIES", 2)
    host.errors[ID] = 429
    assert fetch_one(downloader()) == "throttled"
    with pytest.raises(HostError, match="throttling") as stop:
        fetch_one(downloader(throttle_hours=1e-7))
    assert stop.value.video_ids == {ID}


@pytest.mark.parametrize(("route", "suffix"), [("section", ".webm"), ("section", ".mp4"), ("whole", ".webm")])
def test_a_dropped_connection_gives_no_footage(downloader, host, route, suffix):
    host.errors[ID] = DROP
    fetcher = downloader(route=route, url_template=host.template(suffix))
    assert fetch_one(fetcher, segment(ID, 3, 9)) == "download_failed"


def test_a_404_on_one_stream_is_tried_again_whole(downloader, host):
    host.errors["sound"] = [404]
    with downloader(url_template=host.template(".mpd")).fetch([WANTED]) as (footage,):
        assert footage.detail.startswith("whole")


def test_a_host_without_ranges_ends_up_on_the_whole_route(downloader, host, notes, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.download.downloader._RESCUES_BEFORE_WHOLE", 1)
    host.errors[ID] = NO_RANGE
    fetcher = downloader(url_template=host.template(".mp4"))
    assert fetch_one(fetcher) is True
    host.requests.clear()
    assert fetch_one(fetcher) is True
    assert host.requests[ID] == 2  # a look and a download
    assert "whole files" in notes[0]


def test_a_stall_ends_at_the_deadline(downloader, host):
    host.errors[ID] = STALL
    assert fetch_one(downloader(download_seconds=1.5)) == "download_failed"


@pytest.mark.parametrize("route", ["section", "whole"])
def test_a_file_over_the_limit(downloader, route):
    assert fetch_one(downloader(route=route, max_download_mb=0.02)) == "download_too_large"


def test_no_network_stops_the_build(downloader, host, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.download.errors._SAME_ERROR_LIMIT", 2)
    fetcher = downloader(proven=True)
    host.__exit__()
    assert fetch_one(fetcher, failed_before=True) == "download_failed"
    with pytest.raises(HostError, match=r"refused.*Check the network") as stop:
        fetch_one(fetcher, segment("other", 1, 4))
    assert stop.value.video_ids == {ID, "other"}
    with pytest.raises(HostError):
        fetch_one(fetcher)


def test_close_kills_yt_dlp_and_ffmpeg_and_wakes_sleepers(downloader, host):
    host.errors[ID] = [None, STALL]
    fetcher = downloader(pace_seconds=3600)
    before = set(psutil.Process().children(recursive=True))
    with ThreadPoolExecutor() as pool:
        fetches = [pool.submit(fetch_one, fetcher) for _ in range(2)]
        stalled = host.stalled.wait(60)
        children = set(psutil.Process().children(recursive=True)) - before
        fetcher.close()
    assert stalled and len(children) == 2
    assert all(isinstance(fetch.exception(), Closed) for fetch in fetches)
    assert_all_end(children)


def test_children_die_with_a_killed_parent_and_the_next_run_clears_up(downloader, host, tmp_path):
    host.errors[ID] = [None, STALL]
    program = """
import pathlib, sys
from avgaze.pipeline.download.downloader import Downloader
from avgaze.pipeline.download.downloader import DownloadSettings
from avgaze.pipeline.download.downloader import Segment
downloader = Downloader(DownloadSettings(url_template=sys.argv[1]), pathlib.Path(sys.argv[2]), False)
with downloader.fetch([Segment(sys.argv[3], 1, 4, (0, 0), 1)]):
    pass
"""
    scratch = tmp_path / "scratch 100%"
    with subprocess.Popen([sys.executable, "-c", program, host.template(), scratch, ID]) as parent:
        stalled = host.stalled.wait(60)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert stalled and len(children) == 2
    assert_all_end(children)
    assert list(scratch.iterdir())
    downloader()
    assert not list(scratch.iterdir())


def test_secrets_reach_the_host_and_nothing_else(downloader, host, tmp_path, notes):
    jar = tmp_path / "cookies.txt"
    text = "\ufeff# Netscape HTTP Cookie File\n127.0.0.1\tFALSE\t/\tFALSE\t0\tsid\tSECRETcookie\nbroken\tSECRETline\n"
    jar.write_text(text)
    address = host.template().replace("//", "//user:SECRETword@").replace("/{id}", "/SECRETpath/{id}")
    fetcher = downloader(
        url_template=address + "?token=SECRETquery", cookies=jar, yt_dlp_options="--add-headers 'X-Key: SECRETheader'"
    )
    host.errors = {"other": [429, 500, 500], ID: [None, None, STALL]}
    with fetcher.fetch([WANTED]) as good, fetcher.fetch([segment("other", 1, 4)]) as bad:
        said = repr([good, bad, notes, fetcher.explain_failures()])
    with ThreadPoolExecutor() as pool:
        pool.submit(fetch_one, fetcher)
        stalled = host.stalled.wait(60)
        children = psutil.Process().children(recursive=True)
        said += repr([child.info for child in psutil.process_iter(["cmdline", "environ"]) if child in children])
        fetcher.close()
    assert stalled and "child.py" in said and "HTTP Error 500" in said
    assert not any(f"SECRET{kind}" in said for kind in ("cookie", "line", "word", "path", "query", "header"))
    headers = host.log[1][2]
    assert (headers["Cookie"], headers["X-Key"]) == ("sid=SECRETcookie", "SECRETheader")
    assert headers["Authorization"].startswith("Basic")
    assert jar.read_text() == text


def test_a_proxy_carries_every_request(downloader, host):
    proxy = host.template().replace("//", "//user:word@").removesuffix("/{id}.webm")
    assert fetch_one(downloader(proxy=proxy)) is True
    assert all(headers["Proxy-Authorization"] for *_, headers in host.log)


def test_options_that_yt_dlp_refuses_stop_at_once(downloader, host):
    with pytest.raises(UserError, match="no such option: --no-such") as refusal:
        fetch_one(downloader(yt_dlp_options="--no-such=SECRET"))
    assert "SECRET" not in str(refusal.value)
    assert not host.requests
