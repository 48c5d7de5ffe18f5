"""Opening a video file safely, and finding out what it holds."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.video.lengths import missing_bytes
from avgaze.pipeline.video.sound_tracks import SoundTrackChooser

MAX_PIXELS = 4096 * 4096
MAX_SECONDS = 24 * 3600
NO_STREAM = -1

_OPTIONS = {
    # Only containers that hold their own media. A playlist would open other files or URLs.
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,ogg,asf,mxf,nut,dv,rm",
    "protocol_whitelist": "file",
}
_OTHER_VOICE = Disposition.dub | Disposition.comment | Disposition.visual_impaired
_RESTART_SECONDS = 0.5
_WORTH_SEEKING_SECONDS = 2
_SEEK_MARGINS_SECONDS = (0, 3, 15, 90, MAX_SECONDS)


@dataclass(frozen=True)
class VideoInfo:
    """The streams to use in a file, and the span of time that they cover."""

    video_stream: int
    audio_stream: int  # NO_STREAM only where `probe` was told that no audio is needed
    origin_seconds: float  # the timestamp that a player shows as 0
    duration_seconds: float
    keyframe_seconds: tuple[float, ...] = ()  # as a player shows them, and at most one a second


@contextmanager
def open_container(path: Path, for_audio: bool = False) -> Iterator[InputContainer]:
    """Open a video for decoding. Raises ClipError for a file that cannot be opened or, later, decoded."""
    # These are for the decoder that ffmpeg runs while it opens the file, to learn the order of its pictures.
    options = _OPTIONS | {"max_pixels": str(MAX_PIXELS), "skip_frame": "nonkey" if for_audio else "default"}
    options |= {"skip_loop_filter": "all", "skip_idct": "all"}
    try:
        # On a Ray node the path is a RemoteFile, which can only be opened.
        source = f"file:{path.absolute()}" if isinstance(path, Path) else path.open("rb")
        container = av.open(source, "r", options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise _refusal(path, error) from None
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise ClipError("damaged", f"cannot be decoded: {error.strerror}") from None


def _refusal(path: Path, error: av.FFmpegError) -> ClipError:
    try:
        with path.open("rb") as file:
            head = file.read(8)
    except OSError as cause:
        return ClipError("unreadable", cause.strerror or "cannot be read")
    if not head:
        return ClipError("empty", "the file has no bytes")
    if head[4:] == b"ftyp" or head[:4] == b"\x1a\x45\xdf\xa3":
        return ClipError("truncated", "it starts as a video, but its index or header is missing")
    return ClipError("not_video", f"not a video container: {error.strerror}")


def probe(path: Path, heartbeat: Callable[[], None] = lambda: None, needs_audio: bool = True) -> VideoInfo:
    """Choose a file's streams and measure its length. Raises ClipError for a file that cannot be used.

    It reads every packet's time, since headers misstate the length of cut and unfinished files. It decodes nothing,
    except excerpts of the sound where there are several tracks to choose from.
    """
    with open_container(path) as container:
        _require_whole(path)
        video, tracks = _usable_streams(container)
        if needs_audio and not tracks:
            raise ClipError("no_audio", "it has no sound track that can be decoded")
        chooser = SoundTrackChooser(tracks)
        first: dict[int, float] = {}
        last: dict[int, float] = {}
        keyframes: list[float] = []
        decoded_at = {stream.index: float("-inf") for stream in (video, *tracks[:1])}
        ticks = {stream.index: float(stream.time_base or 0) for stream in container.streams}
        for packet in container.demux():
            heartbeat()
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is None or packet.is_discard or not (tick := ticks.get(index := packet.stream_index)):
                continue
            if index in decoded_at and packet.dts is not None:
                _require_onward(container, decoded_at[index], packet.dts * tick)
                decoded_at[index] = packet.dts * tick
            first[index] = min(first.get(index, float("inf")), stamp * tick)
            last[index] = max(last.get(index, float("-inf")), (stamp + (packet.duration or 0)) * tick)
            if index == video.index and packet.is_keyframe and not (keyframes and stamp * tick < keyframes[-1] + 1):
                keyframes.append(stamp * tick)
            chooser.hear(packet, stamp * tick)
        audio = chooser.choice()
        streams = [video] if audio is None else [video, audio]
        if video.index not in last:
            raise ClipError("truncated", "it holds no pictures")
        if audio is not None and audio.index not in last:
            if needs_audio:
                raise ClipError("no_audio", "its sound track is empty")
            audio, streams = None, [video]
        # A stream's stated start leaves out the encoder's priming, which its first packet includes.
        origin = min(_start_seconds(stream, first[stream.index]) for stream in streams)
        duration = max(last[stream.index] for stream in streams) - origin
        if duration > MAX_SECONDS:
            raise ClipError("too_long", f"{duration / 3600:.0f} hours; the limit is {MAX_SECONDS // 3600}")
        shown = tuple(seconds - origin for seconds in keyframes)
        return VideoInfo(video.index, NO_STREAM if audio is None else audio.index, origin, duration, shown)


def _usable_streams(container: InputContainer) -> tuple[Stream, list[Stream]]:
    """Return the picture track, and the sound tracks in order of preference."""

    def preferred(stream: Stream) -> bool:
        return bool(stream.disposition & Disposition.default)

    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not videos:
        raise ClipError("not_video", "it has no picture track")
    video = max(videos, key=preferred)
    if video.codec_context is None:
        raise ClipError("damaged", "no decoder knows its picture track")
    if video.width * video.height > MAX_PIXELS:
        raise ClipError("too_large", f"{video.width} × {video.height}; the limit is {MAX_PIXELS:,} pixels a frame")
    audios = [stream for stream in container.streams.audio if stream.codec_context is not None]
    return video, sorted(audios, key=lambda stream: (not preferred(stream), bool(stream.disposition & _OTHER_VOICE)))


def _start_seconds(stream: Stream, otherwise: float) -> float:
    if stream.start_time is None or stream.time_base is None:
        return otherwise
    return float(stream.start_time * stream.time_base)


def _require_onward(container: InputContainer, before_seconds: float, now_seconds: float) -> None:
    """Refuse recordings joined end to end: one's frames would get the audio that another has at the same time."""
    if now_seconds < before_seconds - _RESTART_SECONDS and not container.format.name.startswith("mov"):
        jump = f"its clock jumps back from {before_seconds:.1f} s to {now_seconds:.1f} s"
        raise ClipError("clock_restarts", f"{jump}; mend it with `ffmpeg -fflags +genpts -i FILE -c copy NEW.mkv`")


def _require_whole(path: Path) -> None:
    """Refuse a partial copy: its whole twin would later come in as a second video, perhaps in another split."""
    with path.open("rb") as file:
        if missing := missing_bytes(file):
            raise ClipError("truncated", f"its last {missing:,} bytes are missing")


def packets_from(container: InputContainer, stream: Stream, stamp_seconds: float) -> Iterator[av.Packet]:
    """Return the stream's packets from a keyframe at or before this timestamp, or else from its start."""
    start_seconds = (container.start_time or 0) / av.time_base
    if stamp_seconds < start_seconds + _WORTH_SEEKING_SECONDS:
        return container.demux(stream)
    # Containers without an index land late or between keyframes, so check, and step further back.
    for margin in _SEEK_MARGINS_SECONDS:
        try:
            container.seek(round(max(stamp_seconds - margin, start_seconds - 1) * av.time_base))
        except av.FFmpegError:  # FLV refuses a time before its first keyframe, which MPEG-TS needs
            container.seek(round(start_seconds * av.time_base))
        packets = container.demux(stream)
        key = next((packet for packet in packets if packet.is_keyframe), None)
        if key and key.pts is not None and key.time_base and key.pts * key.time_base <= stamp_seconds:
            break
    return itertools.chain([key] if key else [], packets)
