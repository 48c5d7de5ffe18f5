"""One call of yt-dlp, in a process group of its own, with a deadline and a limit on disk."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import certifi
import imageio_ffmpeg

from avgaze.pipeline.download.host import Host
from avgaze.pipeline.sources.clips import Span

# Sections keep their source's timestamps plus this, since Matroska would shift negative ones unseen.
HEADROOM_SECONDS = 1000
_SILENCE_SECONDS = 30
_REQUEST_BYTES = 8 << 20  # YouTube throttles ranges that are open-ended or over 10 MiB
_MARK = "avgaze-chose"
_CHOICE = "%(format_id)s %(ext)s %(resolution)s %(vcodec)s %(acodec)s %(language&language {}|)s %(format_note|)s"


class Closed(Exception):
    """The downloader was closed during a fetch."""


@dataclass(frozen=True)
class Call:
    """The result of one run of yt-dlp. `output` may hold secrets."""

    output: str
    exit_code: int
    folder: Path
    overran: str = ""  # "time" or "size", if it was killed for either

    def file(self, stem: str) -> Path | None:
        """Find the finished file with this stem: `whole`, or the second at which a section starts.

        Partial files and single streams have longer endings, so they do not match.
        """
        files = (path for path in self.folder.glob(f"{stem}.*") if path.stem == stem)
        return max(files, key=lambda path: path.stat().st_size, default=None)

    @property
    def format(self) -> str:
        """The format that yt-dlp chose, with its sound track's language and name, in words."""
        match = re.search(rf"^{_MARK} \S+ (.*)", self.output, re.MULTILINE)
        return re.sub(r" NA\b| none\b", "", " ".join(match[1].split())) if match else "unknown"

    @property
    def warnings(self) -> list[str]:
        """The first line of each of yt-dlp's warnings."""
        return re.findall(r"^WARNING: (.*)", self.output, re.MULTILINE)

    @property
    def video_seconds(self) -> float | None:
        """The whole video's length: the longest that the site or ffmpeg states, since ffmpeg may see only a part."""
        stated = [float(seconds) for seconds in re.findall(rf"^{_MARK} ([\d.]+) ", self.output, re.MULTILINE)]
        if "Estimating duration from bitrate" not in self.output:
            seen = re.findall(r"\] +Duration: (\d+):(\d+):([\d.]+)", self.output)
            stated += [int(hours) * 3600 + int(minutes) * 60 + float(seconds) for hours, minutes, seconds in seen]
        return max(stated, default=None)


def call_yt_dlp(
    host: Host,
    video_id: str,
    sections: Sequence[Span],
    folder: Path,
    *,
    seconds: float,
    max_bytes: int,
    closed: threading.Event,
    only_ask: bool = False,
) -> Call:
    """Download the sections, or with none the whole video, into the folder. `only_ask` looks the video up instead."""
    arguments = _arguments(host, sections, folder, min(_SILENCE_SECONDS, seconds), max_bytes)
    arguments += ["--simulate"] * only_ask
    # A bundled ffmpeg may not find this system's certificates.
    environment = {"SSL_CERT_FILE": certifi.where(), "DENO_NO_UPDATE_CHECK": "1", **os.environ}
    if environment.pop("YTDLP_NO_PLUGINS", None):  # it would switch off ours too
        arguments.append("--no-plugin-dirs")
    # yt-dlp rewrites its cookie file, so each call gets a copy, which has no name and so cannot be left behind.
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as cookies,
        tempfile.TemporaryFile("w+") as job,
        tempfile.TemporaryDirectory(dir=folder.parent) as plugins,
    ):
        arguments += _plugin_arguments(Path(plugins))
        if host.cookies:
            cookies.write(host.cookies)
            cookies.seek(0)
            arguments += ["--cookies", f"/dev/fd/{cookies.fileno()}"]
        json.dump([*arguments, "--", host.url(video_id)], job)
        job.seek(0)
        with subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("child.py"), str(os.getpid())],
            stdin=job,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            pass_fds=[cookies.fileno()],
            start_new_session=True,
        ) as child:
            deadline, overran = time.monotonic() + seconds, ""
            try:
                while True:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        output = child.communicate(timeout=0.1)[0].decode(errors="replace")
                        return Call(output, child.returncode, folder, overran)
                    if closed.is_set():
                        raise Closed
                    if time.monotonic() > deadline:
                        overran = "time"
                    elif folder_bytes(folder) > 2 * max_bytes:  # joining video and audio takes a second copy
                        overran = "size"
                    if overran:
                        _kill(child)
            finally:
                _kill(child)


def folder_bytes(folder: Path) -> int:
    """Add up the sizes of the files in a folder that is still being written to."""
    total = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # renamed as it was finished
            total += path.stat().st_size
    return total


def _kill(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:  # once it is reaped, its number may be another's
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def _plugin_arguments(folder: Path) -> list[str]:
    """Lay out `originals.py` in the folder as yt-dlp looks for plugins, and return the arguments that run it."""
    package = folder / "avgaze" / "yt_dlp_plugins" / "postprocessor"
    package.mkdir(parents=True)
    shutil.copyfile(Path(__file__).with_name("originals.py"), package / "avgaze_originals.py")
    return ["--plugin-dirs", str(folder), "--use-postprocessor", "AvgazeOriginals:when=pre_process"]


def _arguments(host: Host, sections: Sequence[Span], folder: Path, silence_seconds: float, max_bytes: int) -> list[str]:
    """Build yt-dlp's arguments."""
    defaults = [
        "--ignore-config",
        *("--ffmpeg-location", imageio_ffmpeg.get_ffmpeg_exe()),
        *("--format", "bv*+ba/b"),
        *("--format-sort", "res:720,fps:30,vcodec:h264,acodec:aac"),
        *("--socket-timeout", str(silence_seconds)),
        *("--retries", "3", "--fragment-retries", "3", "--extractor-retries", "1"),
        *(("--compat-options", "no-certifi") if "SSL_CERT_FILE" in os.environ else ()),
        *(("--proxy", host.proxy) if host.proxy else ()),
    ]
    required = [  # after the user's options, so that they win
        *("--no-playlist", "--playlist-items", "1", "--abort-on-error", "--abort-on-unavailable-fragments"),
        *("--print", f"{_MARK} %(duration)s {_CHOICE}"),
        *("--no-simulate", "--no-quiet", "--no-progress", "--color", "never", "--no-download-archive"),
        *("--paths", f"home:{folder}", "--paths", f"temp:{folder}", "--max-filesize", str(max_bytes)),
    ]
    if not sections:
        return [*defaults, *host.options, *required, "--output", "whole.%(ext)s"]
    # Frames are copied from the keyframe before each section, and their timestamps say where that was.
    # Audio is decoded, since ffmpeg stamps copied audio with its decoding time, which in some MP4s is early.
    audio = "-c:a flac -sample_fmt s16 -frame_size 1024"
    copy = f"-copyts -start_at_zero -output_ts_offset {HEADROOM_SECONDS} -sn -dn -f matroska"
    required += [
        *("--output", "%(section_start)d.%(ext)s", "--no-force-keyframes-at-cuts", "--fixup", "never"),
        *("--downloader-args", f"ffmpeg_i:-rw_timeout {round(silence_seconds * 1e6)} -request_size {_REQUEST_BYTES}"),
        *("--downloader-args", f"ffmpeg_o:{copy} {audio} -loglevel level+info -nostats"),
    ]
    for start, end in sections:
        required += ["--download-sections", f"*{start:.3f}-{end:.3f}"]
    return [*defaults, *host.options, *required]
