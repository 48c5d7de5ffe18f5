"""Finding where a downloaded file lies in its video, and checking that it decodes."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import ffmpeg
import imageio_ffmpeg

from avgaze.pipeline.download.call import HEADROOM_SECONDS
from avgaze.pipeline.download.errors import FAILED, PAST_END
from avgaze.pipeline.sources.clips import ClipError, Segment, Span
from avgaze.pipeline.video.container import VideoInfo, open_container, packets_from, probe

_SLACK_SECONDS = 0.2  # streams of one video rarely start and end together
_VIDEOS_OWN_ERRORS = ("no_audio", "too_large", "too_long", "clock_restarts")  # which another download would not fix


@dataclass(frozen=True)
class Download:
    """A downloaded file, which is a whole video or one section of it."""

    path: Path
    offset_seconds: float  # where its time 0 lies in the whole video
    info: VideoInfo
    is_whole: bool


def open_whole(path: Path) -> Download:
    """Probe a download of a whole video. Raises ClipError if it is unusable."""
    with _blaming_the_transfer():
        return Download(path, 0.0, probe(path), is_whole=True)


def open_section(raw: Path) -> Download:
    """Shift a section's timestamps to start at 0, as players expect, and record how far its first frame moved."""
    path = raw.with_name(f"section-{raw.stem}.mkv")
    with _blaming_the_transfer():
        frame_in_video = _first_frame_seconds(raw) - HEADROOM_SECONDS
        try:
            copy = ffmpeg.input(f"file:{raw}").output(f"file:{path}", c="copy").global_args("-nostdin")
            copy.run(imageio_ffmpeg.get_ffmpeg_exe(), quiet=True, overwrite_output=True)
        except ffmpeg.Error as error:
            if b"No space left" in error.stderr or b"quota exceeded" in error.stderr:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
            raise ClipError(FAILED, "it cannot be copied") from None
        raw.unlink()
        info = probe(path)
        frame_in_file = _first_frame_seconds(path) - info.origin_seconds
    return Download(path, round(frame_in_video - frame_in_file, 6), info, is_whole=False)


def check_starts_in_video(segment: Segment, video_seconds: float | None) -> None:
    """Raise ClipError if the segment starts after the video ends."""
    if video_seconds and segment.start_seconds > video_seconds - _SLACK_SECONDS:
        raise ClipError(PAST_END, f"starts at {segment.start_seconds:g} s, but the video lasts {video_seconds:g} s")


def check_holds(download: Download, segment: Segment, video_seconds: float | None, troubled: bool) -> None:
    """Decode the segment, and raise ClipError unless it is all there.

    One stream may end early, as it may in the source, unless the transfer was `troubled`.
    """
    start, end = segment.start_seconds, min(segment.end_seconds, video_seconds or segment.end_seconds)
    with _blaming_the_transfer():
        streams = download.info.video_stream, download.info.audio_stream
        firsts, lasts = zip(*(_decode(download, stream, start, end) for stream in streams), strict=True)
    if (reached := (min if troubled else max)(lasts)) < end - _SLACK_SECONDS:
        raise ClipError(FAILED, f"the download ends at {reached:.2f} s, short of {end:.2f} s")
    if not download.is_whole and max(firsts) > max(start, _SLACK_SECONDS):
        raise ClipError(FAILED, f"the download begins at {max(firsts):.2f} s, after {start:.2f} s")


def _decode(download: Download, index: int, start_seconds: float, end_seconds: float) -> Span:
    """Decode one stream over this stretch of the whole video, and return the span that it covers with its run-in."""
    shift = download.offset_seconds - download.info.origin_seconds
    first, last = None, start_seconds
    with open_container(download.path) as container:
        stream = container.streams[index]
        stream.codec_context.thread_count = 1
        for packet in packets_from(container, stream, start_seconds - shift):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if first is None:  # a codec may miss what the cut left out
                    continue
                raise
            for frame in frames:
                if isinstance(frame, av.VideoFrame | av.AudioFrame) and frame.time is not None:
                    first = frame.time + shift if first is None else first
                    last = frame.time + shift + float((frame.duration or 0) * packet.time_base)
            if first is not None and last >= end_seconds:
                break
    if first is None:
        raise ClipError(FAILED, f"its {stream.type} does not decode")
    return first, last


def _first_frame_seconds(path: Path) -> float:
    with open_container(path) as container:
        for packet in container.demux():
            if packet.stream.type == "video" and packet.is_keyframe and packet.pts is not None:
                return float(packet.pts * packet.time_base)
    raise ClipError(FAILED, "it holds no pictures")


@contextmanager
def _blaming_the_transfer() -> Iterator[None]:
    try:
        yield
    except ClipError as error:
        if error.outcome in _VIDEOS_OWN_ERRORS:
            raise
        raise ClipError(FAILED, f"the download is unusable: {error.detail}") from None
