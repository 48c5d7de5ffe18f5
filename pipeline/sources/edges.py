"""Reading how a file begins and ends, which shows whether it was cut without re-encoding, and where."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from avgaze.pipeline.video.container import VideoInfo, open_container

_TICK_SECONDS = 0.0015  # Matroska rounds to milliseconds
_TOGETHER_SECONDS = 0.05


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
