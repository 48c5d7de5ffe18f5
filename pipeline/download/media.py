"""Placing a downloaded file in its video's time, and decoding it before it is trusted."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

import av
import ffmpeg
import imageio_ffmpeg
from av.container import InputContainer

from pipeline.download.call import HEADROOM_SECONDS, Span
from pipeline.download.faults import FAILED, PAST_END
from pipeline.sources.clips import ClipError, Segment

_SLACK_SECONDS = 0.2  # streams of one video rarely start and end together
_LEAD_IN_SECONDS = 0.5


@dataclass(frozen=True)
class Download:
    path: Path
    offset_seconds: float  # where its time 0 lies in the whole video
    seconds: float | None  # its length, as its header says
    is_whole: bool


def open_whole(path: Path) -> Download:
    with _open(path) as container:
        return Download(path, 0.0, _length_seconds(container), is_whole=True)


def open_section(raw: Path) -> Download:
    """Restamp a section to start at 0, as players expect, and note how far its first picture moved."""
    with _open(raw) as container:
        picture_in_video = _first_picture_seconds(container) - HEADROOM_SECONDS
    path = raw.with_name(f"section-{raw.stem}.mkv")
    try:
        copy = ffmpeg.input(f"file:{raw}").output(f"file:{path}", c="copy", loglevel="error").global_args("-nostdin")
        copy.run(imageio_ffmpeg.get_ffmpeg_exe(), quiet=True, overwrite_output=True)
    except ffmpeg.Error as error:
        if b"No space left" in error.stderr or b"quota exceeded" in error.stderr:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
        raise ClipError(FAILED, "the downloaded section cannot be read") from None
    raw.unlink()
    with _open(path) as container:
        picture_in_file = _first_picture_seconds(container) - _origin_seconds(container)
        return Download(path, round(picture_in_video - picture_in_file, 6), _length_seconds(container), is_whole=False)


def check_starts_in_video(segment: Segment, video_seconds: float | None) -> None:
    if video_seconds and segment.start_seconds > video_seconds - _SLACK_SECONDS:
        raise ClipError(PAST_END, f"starts at {segment.start_seconds:g} s, but the video lasts {video_seconds:g} s")


def check_holds(download: Download, segment: Segment, video_seconds: float | None, troubled: bool) -> None:
    """Decode the segment, and raise ClipError unless it is all there.

    One stream may end early, as in the source, unless the transfer was `troubled`.
    """
    start, end = segment.start_seconds, min(segment.end_seconds, video_seconds or segment.end_seconds)
    try:
        spans = _decode(download, start, end)
    except av.FFmpegError:
        raise ClipError(FAILED, "the download does not decode") from None
    ends = [span[1] if span else start for span in spans]
    if (reached := (min if troubled else max)(ends)) < end - _SLACK_SECONDS or not spans[0]:
        raise ClipError(FAILED, f"the download ends at {reached:.2f} s, short of {end:.2f} s")
    begins = max(span[0] for span in spans if span)
    if not download.is_whole and begins > start + (0.001 if start > 1 else _SLACK_SECONDS):
        raise ClipError(FAILED, f"the download begins at {begins:.2f} s, after {start:.2f} s")


def _decode(download: Download, start_seconds: float, end_seconds: float) -> list[Span | None]:
    """What the picture, and the sound if there is any, cover around this stretch of the whole video."""
    with _open(download.path) as container:
        shift = download.offset_seconds - _origin_seconds(container)
        streams = [container.streams.video[0], *container.streams.audio[:1]]
        streams[0].codec_context.thread_count = 1
        spans: dict[int, Span | None] = {stream.index: None for stream in streams}
        if start_seconds - download.offset_seconds > 2 * _LEAD_IN_SECONDS:
            container.seek(round((start_seconds - shift - _LEAD_IN_SECONDS) * av.time_base))
        for packet in container.demux(streams):
            at = float(packet.pts * packet.time_base) + shift if packet.pts is not None else start_seconds
            if at > end_seconds + 2 or all(span and span[1] >= end_seconds for span in spans.values()):
                break
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if at >= start_seconds:  # before that, a codec may still miss what the cut left out
                    raise
                continue
            for frame in frames:
                if isinstance(frame, av.VideoFrame | av.AudioFrame) and frame.time is not None:
                    time, so_far = frame.time + shift, spans[packet.stream.index]
                    lasts = float((frame.duration or 0) * packet.time_base)
                    spans[packet.stream.index] = (so_far[0] if so_far else time, time + lasts)
        return list(spans.values())


def _open(path: Path) -> InputContainer:
    try:
        container = av.open(f"file:{path}", metadata_errors="replace")
    except (av.FFmpegError, EOFError):
        raise ClipError(FAILED, "the download is no video file") from None
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise ClipError(FAILED, "the download has no picture")
    return container


def _origin_seconds(container: InputContainer) -> float:
    """The timestamp of the file's time 0: the earlier stream's start."""
    streams = [*container.streams.video[:1], *container.streams.audio[:1]]
    starts = [float(s.start_time * s.time_base) for s in streams if s.start_time is not None and s.time_base]
    return min(starts, default=0.0)


def _length_seconds(container: InputContainer) -> float | None:
    return container.duration / av.time_base if container.duration else None


def _first_picture_seconds(container: InputContainer) -> float:
    try:
        packet = next(packet for packet in container.demux(video=0) if packet.pts is not None and packet.is_keyframe)
    except (StopIteration, av.FFmpegError):
        raise ClipError(FAILED, "the downloaded section is empty") from None
    return float((packet.pts or 0) * packet.time_base)
