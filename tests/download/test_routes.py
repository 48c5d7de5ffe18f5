"""Real yt-dlp and ffmpeg against a loopback host that behaves."""

import shutil
import subprocess

import av
import pytest

from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.sources.local import LocalVideos, parse_cut_name
from tests.download.clock import clock_errors, ffmpeg, segment
from tests.video_host import VideoHost

ID = "-clockclip1"


def frames(path):
    with av.open(path) as container:
        return {bytes(frame.to_ndarray()) for frame in container.decode(video=0)}


@pytest.mark.parametrize("route", ["section", "whole"])
@pytest.mark.parametrize("suffix", [".webm", ".mp4", ".mpd"])
def test_picture_and_sound_keep_their_time(downloader, host, clocks, tmp_path, suffix, route):
    # From 0, between frames and far from a keyframe, twice, over the end, and past it.
    spans = [(13.417, 14.9), (0, 2), (13.417, 14.9), (22, 26), (40, 44)]
    *segments, late = [segment(ID, *span) for span in spans]
    fetcher = downloader(url_template=host.template(suffix, "localhost"), route=route, keep_downloads=tmp_path / "kept")
    with fetcher.fetch([*segments, late]) as (*found, past):
        assert past.outcome == "past_video_end"
        for footage, wanted in zip(found, segments, strict=True):
            assert max(clock_errors(footage, wanted, 30)) < 0.002
            assert footage.detail.startswith(route)
            assert footage.source == host.template(suffix, "localhost").replace("{id}", ID)
        assert frames(found[0].path) <= frames(clocks / (ID + suffix.replace("mpd", "mp4")))  # not re-encoded
    assert fetcher.host_proven
    kept = LocalVideos(tmp_path / "kept")
    for footage, wanted in zip(found, segments, strict=True):
        again = kept.find(wanted)
        assert (again.path, again.offset_seconds) == (footage.path, footage.offset_seconds)
        assert again.path.stem == ID or parse_cut_name(again.path)[0] == ID


def test_sound_that_is_played_later_than_it_is_decoded_keeps_its_time(downloader, shared):
    # ffmpeg cannot write such an MP4. This one's sound starts 36 ms after its picture.
    with VideoHost(shared / "data/video") as host:
        fetcher = downloader(url_template=host.template(".mp4"), route="section")
        with fetcher.fetch([segment("frontal_720p", 0, 1)]) as (footage,), av.open(footage.path) as container:
            assert footage.offset_seconds + next(container.decode(audio=0)).time == pytest.approx(0.036, abs=0.002)


def test_a_section_is_fetched_in_bounded_ranges(downloader, host, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.download.call._REQUEST_BYTES", 20_000)
    wanted = segment(ID, 6.1, 16)
    with downloader(url_template=host.template(".mpd"), route="section").fetch([wanted]) as (footage,):
        assert max(clock_errors(footage, wanted, 30)) < 0.002
    ranges = [headers["Range"].removeprefix("bytes=").split("-") for _, name, headers in host.log if name != ID]
    assert len(ranges) > 4 and all(int(last) - int(first) < 20_000 for first, last in ranges)


def test_a_section_stays_upright(downloader, host, clocks):
    ffmpeg("-display_rotation", 90, "-i", clocks / f"{ID}.mp4", "-c", "copy", clocks / "turned.mp4")
    fetcher = downloader(url_template=host.template(".mp4"), route="section")
    with fetcher.fetch([segment("turned", 6, 8)]) as (footage,), av.open(footage.path) as container:
        assert next(container.decode(video=0)).rotation == 90


def test_a_silent_video_is_no_failure_of_the_download(downloader, host):
    with downloader(url_template=host.template(".mp4")).fetch([segment("picture", 6, 8)]) as (error,):
        assert error.outcome == "no_audio"


def test_a_source_that_hides_its_start(downloader, host, clocks):
    ffmpeg("-ss", 3, "-i", clocks / f"{ID}.mp4", "-c", "copy", clocks / "trimmed.mp4")
    wanted = [segment("trimmed", 0, 2), segment("trimmed", 12.1, 14)]
    with downloader(url_template=host.template(".mp4"), route="section").fetch(wanted) as found:
        for footage, part in zip(found, wanted, strict=True):
            in_clock = Footage(footage.path, "", footage.offset_seconds + 3)
            assert max(clock_errors(in_clock, segment(ID, part.start_seconds + 3, part.end_seconds + 3), 30)) < 0.002


def test_by_default_only_sections_are_fetched_and_then_deleted(downloader, tmp_path):
    with downloader().fetch([segment(ID, 11, 12), segment(ID, 12.5, 13)]) as (first, second):
        assert first.path == second.path
        assert len(frames(first.path)) < 4 * 30
    assert not list((tmp_path / "scratch 100%").iterdir())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("route", ["section", "whole"])
def test_https_by_name_checks_the_certificate(downloader, clocks, tmp_path, monkeypatch, route):
    pem = tmp_path / "localhost.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    wanted = segment(ID, 6.1, 8)
    with VideoHost(clocks, pem) as host:
        fetcher = downloader(url_template=host.template(name="localhost"), route=route)
        if route == "whole":
            with fetcher.fetch([wanted]) as (refused,):
                assert refused.outcome == "download_failed"
            assert "SSL_CERT_FILE" in str(fetcher.explain_failures())
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        with fetcher.fetch([wanted]) as (footage,):
            assert max(clock_errors(footage, wanted, 30)) < 0.002
