"""Real yt-dlp on tables of formats that are shaped as YouTube's."""

import json

import pytest
from yt_dlp.utils import ExtractorError

from avgaze.pipeline.download.originals import AvgazeOriginalsPP
from tests.download.clock import clock_errors, segment

WANTED = segment("-clockclip1", 6, 9)


def picture(name, height=360, **more):
    return {"format_id": name, "vcodec": "avc1", "acodec": "none", "height": height, "ext": "mp4"} | more


def sound(name, language=None, rank=-1, **more):
    track = {"language": language, "language_preference": rank}
    return {"format_id": name, "vcodec": "none", "acodec": "mp4a.40.2", "ext": "m4a"} | track | more


def muxed(name, language=None, rank=-1):
    return sound(name, language, rank) | {"vcodec": "avc1"}


@pytest.mark.parametrize(
    ("offered", "kept"),
    [
        ([sound("140", "en", format_note="medium"), sound("140-drc", "en", format_note="medium, DRC")], "140 140-drc"),
        ([sound("140-0", "en", 5), sound("251-1", "hi", 10), sound("251-2", "hi-desc", -10), muxed("18")], "251-1"),
        ([sound("140-0", "en", 5), muxed("18", "hi", 10)], "18"),
        ([sound("140"), picture("136-sr"), picture("137", format_note="1080p, AI-upscaled")], "140"),
        ([sound("140-0", "en", 5)], None),
        ([sound("140-0", "en"), sound("140-1", "fr")], None),
        ([sound("140", "fr", format_note="French (FR), medium")], None),
        ([sound("140", "fr", url="http://127.0.0.1/?xtags=acont%3Ddubbed-auto")], None),
    ],
)
def test_only_originals_are_left_to_choose_from(offered, kept):
    info = {"formats": [*offered, picture("134")]}
    if kept:
        assert [one["format_id"] for one in AvgazeOriginalsPP().run(info)[1]["formats"]] == [*kept.split(), "134"]
    else:
        with pytest.raises(ExtractorError, match="no original sound"):
            AvgazeOriginalsPP().run(info)


@pytest.fixture
def fetch(downloader, host, tmp_path):
    def fetch(formats, *options):
        root = host.template("").removesuffix("{id}")
        formats = [one | {"url": root + one.get("url", "absent.mp4")} for one in formats]
        info = {"id": "a", "title": "t", "duration": 24, "extractor": "test", "formats": formats}
        (tmp_path / "info.json").write_text(json.dumps(info))
        return downloader(yt_dlp_options=["--load-info-json", tmp_path / "info.json", *options]).fetch([WANTED])

    return fetch


def test_the_original_is_taken_and_recorded_whatever_the_users_options_prefer(fetch, host, monkeypatch):
    monkeypatch.setenv("YTDLP_NO_PLUGINS", "1")
    own = sound("139-1", "hi", 10, url="sound.m4a", abr=48, format_note="Hindi original, low")
    formats = [picture("134", url="picture.mp4"), picture("136-sr", 720), own, sound("140-0", "en", 5, abr=128)]
    with fetch(formats, "-S", "res,abr") as (footage,):
        assert max(clock_errors(footage, WANTED, 30)) < 0.002
        assert "134+139-1" in footage.detail and "language hi Hindi original, low" in footage.detail
    assert host.requests.keys() == {"picture", "sound"}


@pytest.mark.parametrize("formats", [[picture("134"), sound("140-0", "en", 5)], [picture("136-sr"), sound("140")]])
def test_without_an_original_nothing_is_fetched(fetch, host, formats):
    with fetch(formats) as (error,):
        assert (error.outcome, error.detail[:11]) == ("not_original", "no original")
    assert not host.requests
