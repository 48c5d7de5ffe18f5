import shutil

import pytest

from avgaze.pipeline.download.downloader import Downloader
from avgaze.pipeline.settings import DownloadSettings
from tests.corpora import logged
from tests.download.clock import H264, VP9, ffmpeg, write_clock
from tests.video_host import VideoHost

# Picture and sound as separate files, as YouTube serves them.
MANIFEST = """<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static" mediaPresentationDuration="PT24S"><Period>
<AdaptationSet mimeType="video/mp4">
<Representation id="v" codecs="avc1.64000a" width="160" height="32" bandwidth="1"><BaseURL>picture.mp4</BaseURL>
</Representation></AdaptationSet>
<AdaptationSet mimeType="audio/mp4">
<Representation id="s" codecs="mp4a.40.2" bandwidth="1"><BaseURL>sound.m4a</BaseURL>
</Representation></AdaptationSet></Period></MPD>"""


@pytest.fixture(scope="session")
def clocks(tmp_path_factory):
    """A 30 frames/s clock as -clockclip1.webm, .mp4 and .mpd, and as other.webm."""
    folder = tmp_path_factory.mktemp("clocks")
    write_clock(folder / "-clockclip1.webm", 30, *VP9)
    write_clock(folder / "-clockclip1.mp4", 30, *H264)
    shutil.copy(folder / "-clockclip1.webm", folder / "other.webm")
    ffmpeg("-i", folder / "-clockclip1.mp4", "-an", "-c", "copy", folder / "picture.mp4")
    ffmpeg("-i", folder / "-clockclip1.mp4", "-vn", "-c", "copy", folder / "sound.m4a")
    (folder / "-clockclip1.mpd").write_text(MANIFEST)
    return folder


@pytest.fixture
def host(clocks):
    with VideoHost(clocks) as running:
        yield running


@pytest.fixture
def notes():
    with logged([]) as notes:
        yield notes


@pytest.fixture
def downloader(host, tmp_path, notes, monkeypatch):
    """Makes a Downloader for the host, with short pauses."""
    monkeypatch.setattr("avgaze.pipeline.download.downloader.RETRY_SECONDS", 0)
    monkeypatch.setattr("avgaze.pipeline.download.rate_limit.FIRST_PAUSE_SECONDS", 0.01)

    def make(proven=False, **settings):
        settings = DownloadSettings(**{"url_template": host.template(), **settings})
        return Downloader(settings, tmp_path / "scratch 100%", proven)

    return make
