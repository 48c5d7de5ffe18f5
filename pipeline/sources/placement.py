"""Finding where a user's file lies in its video, from its name, its length and its edges.

A cut that was made without re-encoding starts at the keyframe before the time that was asked for. An MP4 hides those
frames, but Matroska and MPEG-TS show them. Such a cut still stops where it was asked to, so its end gives its place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from avgaze.pipeline.sources.clips import AMBIGUOUS, NOT_IN_FOLDER, WRONG_LENGTH, ClipError, Footage, Segment, Span
from avgaze.pipeline.sources.local import CutFootage, UntimedFootage
from avgaze.pipeline.video.container import VideoInfo, open_container

_TICK_SECONDS = 0.0015  # Matroska rounds to milliseconds
_TOGETHER_SECONDS = 0.05

_PACKET_SECONDS = 0.025  # the last packet of sound runs past the end
_SAME_SECONDS = 0.05
_ENCODER_SECONDS = 0.15  # by which an encoder's output may differ from the length that it was asked for
_OVERRUN_SECONDS = 0.25  # by which a row may end after its video without raising doubt
_ROUNDING_SECONDS = 1.0  # some downloaders round a cut's length to whole seconds
_LONGEST_LEAD_SECONDS = 10.0  # between a keyframe and a cut


@dataclass(frozen=True)
class Edges:
    """What a file's first and last packets show. Times count from its start, as a player shows them."""

    hides_start: bool  # an MP4's edit list hides the frames between a keyframe and the cut
    starts_together: bool  # as an encoder's streams do, and copied ones only by chance
    second_keyframe_seconds: float  # infinite if there is none
    sound_end_seconds: float
    stop_seconds: float | None  # where a copy stopped; None if the streams do not stop together


def read_edges(path: Path, info: VideoInfo, heartbeat: Callable[[], None] = lambda: None) -> Edges:
    """Read every packet's times, and decode none."""
    hides_start, keyframes, frame_seconds = False, list[float](), 0.0
    last: dict[int, tuple[float, float]] = {}  # by stream: when its last packet is decoded, and when the next would be
    with open_container(path) as container:
        streams = container.streams[info.video_stream], container.streams[info.audio_stream]
        picture_start, sound_start = (float((one.start_time or 0) * (one.time_base or 0)) for one in streams)
        for packet in container.demux(*streams):
            heartbeat()
            if packet.pts is None or not packet.time_base:
                continue
            tick = float(packet.time_base)
            decoded = (packet.pts if packet.dts is None else packet.dts) * tick - info.origin_seconds
            last[packet.stream_index] = decoded, decoded + (packet.duration or 0) * tick
            if packet.stream_index == info.video_stream:
                frame_seconds = frame_seconds or (packet.duration or 0) * tick
                hides_start |= packet.is_discard and packet.pts * tick < picture_start
                if packet.is_keyframe and len(keyframes) < 2:
                    keyframes.append(packet.pts * tick - info.origin_seconds)
    # A copy takes each packet that is decoded before its stop, so the stop lies within the last one of each stream.
    earliest = max((decoded for decoded, _ in last.values()), default=0.0)
    latest = min((following for _, following in last.values()), default=0.0)
    return Edges(
        hides_start,
        starts_together=any(abs(picture_start - sound_start - lag) < _TICK_SECONDS for lag in (0, frame_seconds)),
        second_keyframe_seconds=keyframes[1] if len(keyframes) > 1 else float("inf"),
        sound_end_seconds=last[info.audio_stream][1] if info.audio_stream in last else info.duration_seconds,
        stop_seconds=(earliest + latest) / 2 if earliest < latest + _TOGETHER_SECONDS else None,
    )


def place(footage: Footage, seconds: float, edges: Callable[[], Edges], listed: Segment | None) -> Footage:
    """Return the footage with its true offset. Raises ClipError if the evidence leaves that open.

    The file lasts `seconds`. `edges` is called only where the length alone does not decide.
    """
    if isinstance(footage, CutFootage):
        offset = _offset_of_cut(footage, seconds, edges, listed)
    elif isinstance(footage, UntimedFootage) and listed:
        offset = _offset_of_untimed(footage, seconds, edges, (listed.start_seconds, listed.end_seconds))
    else:
        return footage
    return Footage(footage.path, footage.source, offset)


def _offset_of_cut(footage: CutFootage, seconds: float, edges: Callable[[], Edges], listed: Segment | None) -> float:
    start, expected = footage.offset_seconds, footage.expected_seconds
    # Nothing lies before a video's start, so a cut from there can be off only at its end.
    if abs(seconds - expected) <= (_ROUNDING_SECONDS if start <= 0 else _PACKET_SECONDS):
        return start
    # A name with rounded times may stand for the row's times or for its own.
    if footage.named and _is_as_long(footage.named, edges()) and not _is_as_long((start, start + expected), edges()):
        return footage.named[0]
    if (offset := _offset_by_edges((start, start + expected), seconds, edges())) is not None:
        return offset
    excess = edges().sound_end_seconds - expected
    if edges().starts_together and abs(edges().sound_end_seconds - math.ceil(expected)) <= _SAME_SECONDS:
        return start
    # It may stop early, as its video may. Then only its start can place it.
    has_true_start = start <= 0 or edges().starts_together or edges().hides_start
    if excess < 0 and has_true_start and (listed or -excess <= _ROUNDING_SECONDS):
        return start
    raise ClipError(
        WRONG_LENGTH,
        f"{footage.source} lasts {seconds:.2f} s, not {expected:.2f} s, and nothing in it shows which end is off",
    )


def _offset_of_untimed(footage: UntimedFootage, seconds: float, edges: Callable[[], Edges], row: Span) -> float:
    """Decide between a whole video and the cut of one of its rows, for a file whose name has no times."""
    held = {span for span in footage.rows if span[1] <= seconds + _SAME_SECONDS}
    cuts = {}  # the rows whose cut it may be, with the offset that it would then have
    for span in footage.rows:
        length = span[1] - span[0]
        may_be_cut = _has_length_of_a_cut(span, seconds) and (
            span not in held or (span[0] > _SAME_SECONDS and seconds < length + _ROUNDING_SECONDS + _ENCODER_SECONDS)
        )
        if may_be_cut and (offset := _offset_by_edges(span, seconds, edges())) is not None:
            ends_with_row = abs(seconds - span[1]) <= min(abs(edges().sound_end_seconds - length), _OVERRUN_SECONDS)
            if abs(offset) > _SAME_SECONDS and (edges().hides_start or not (span in held or ends_with_row)):
                cuts[span] = offset
    start, end = row
    if not cuts:
        overruns = _SAME_SECONDS < start < seconds < end - _OVERRUN_SECONDS
        if not (overruns and _has_length_of_a_cut(row, seconds)):
            return 0.0
    elif len(cuts) == 1 and not held:
        [(span, offset)] = cuts.items()
        if span[0] >= seconds or edges().hides_start or _is_as_long(span, edges()):
            if span == row:
                return offset
            raise ClipError(NOT_IN_FOLDER, f"{footage.source} is the cut of another row, {span[0]:g} to {span[1]:g} s")
    spans = " or ".join(f"{start:g} to {end:g} s" for start, end in sorted(cuts or [row])[:3])
    raise ClipError(
        AMBIGUOUS,
        f"{footage.source} lasts {seconds:.2f} s, so it could be the whole video or the cut from {spans}. "
        "Name a cut ID_start_end, or end the row within the video",
    )


def _offset_by_edges(span: Span, seconds: float, edges: Edges) -> float | None:
    """Return where the file starts if it is a cut of this span, or None if its edges do not fit one."""
    start, end = span
    excess = edges.sound_end_seconds - (end - start)
    if edges.hides_start:
        return start if -_ENCODER_SECONDS <= excess <= _ROUNDING_SECONDS + _PACKET_SECONDS else None
    if excess > _PACKET_SECONDS and edges.stop_seconds is not None:
        offset = end - edges.stop_seconds
        # ffmpeg seeks a little early where frames are reordered, and so may pass over one keyframe.
        is_from_last_keyframe = edges.second_keyframe_seconds > start - offset - _ENCODER_SECONDS
        if offset > -_SAME_SECONDS and is_from_last_keyframe and not edges.starts_together:
            return round(offset, 3)
        if abs(offset) <= _SAME_SECONDS and start > _ENCODER_SECONDS:
            return 0.0  # it holds all of its video up to the span's end
    is_as_long = excess <= _ENCODER_SECONDS and seconds >= end - start - _ENCODER_SECONDS
    return start if is_as_long else None


def _is_as_long(span: Span, edges: Edges) -> bool:
    return abs(edges.sound_end_seconds - (span[1] - span[0])) <= _SAME_SECONDS


def _has_length_of_a_cut(span: Span, seconds: float) -> bool:
    return -_ROUNDING_SECONDS <= seconds - (span[1] - span[0]) <= _LONGEST_LEAD_SECONDS
