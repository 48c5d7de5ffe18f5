"""Windows: the steps of a video, each as long as a chunk, with its frames and their own audio.

Window k starts k chunks into the whole video, wherever a file or a listed segment starts. So two inputs that overlap
give the very same windows, and a repeat is easy to tell.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import av
import numpy as np

from avgaze.pipeline.chunk import FRAME_RATE_HZ, PAPER_SHAPE, ROUNDING_SECONDS, ChunkShape
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.video.audio import Samples, read_audio
from avgaze.pipeline.video.container import MAX_PIXELS, VideoInfo, open_container, packets_from
from avgaze.pipeline.video.frame import Frame, Orientation

MAX_FRAME_OFFSET_SECONDS = 0.04
_MOST_REORDERED = 16  # frames, in H.264 and HEVC


@dataclass(frozen=True)
class Window:
    """One step of a video, with its frames and its audio."""

    index: int
    frames: list[Frame | None]  # None where no frame lies near enough to the slot
    audio: Samples  # NaN where the file has none

    @property
    def start_seconds(self) -> float:
        return self.index * len(self.frames) / FRAME_RATE_HZ

    @cached_property
    def audio_error(self) -> str | None:
        """The reason why this window's audio can give no chunk, or None if it can."""
        levels = np.abs(self.audio)
        if math.isnan(levels.max()):
            return "sound_missing"
        # Codecs and dither turn digital silence into the lowest bit or so.
        audible = levels >= 1.5
        if np.count_nonzero(audible) > len(audible) - len(audible) // 2:
            return None
        longest_silence = np.diff(np.flatnonzero(audible), prepend=-1, append=len(audible)).max() - 1
        return "silent" if longest_silence >= len(audible) // 2 else None


def read_windows(
    footage: Footage,
    info: VideoInfo,
    indices: range,
    heartbeat: Callable[[], None] = lambda: None,
    only_heard: bool = False,
    shape: ChunkShape = PAPER_SHAPE,
) -> Iterator[Window]:
    """Decode and yield these windows, calling `heartbeat` at each packet.

    Only their audio is read ahead, at 64 kB a second.

    With `only_heard`, no frame is decoded before the first window that has audio, or after the last.
    """
    start_seconds = shape.start_seconds(indices.start)
    audio = read_audio(footage.path, info, start_seconds - footage.offset_seconds, len(indices) * shape.samples)
    waiting = deque(
        Window(index, [None] * shape.frames, audio[at * shape.samples :][: shape.samples])
        for at, index in enumerate(indices)
    )
    wanted = [window.index for window in waiting if not (only_heard and window.audio_error)]
    seen = range(wanted[0], wanted[-1] + 1) if wanted else range(0)
    from_seconds = shape.start_seconds(seen.start) - MAX_FRAME_OFFSET_SECONDS
    frames = _decode(footage.path, info, footage.offset_seconds, from_seconds, heartbeat)
    slots = _nearest(frames, range(seen.start * shape.frames, seen.stop * shape.frames))
    while waiting:
        if (window := waiting.popleft()).index in seen:
            window.frames[:] = itertools.islice(slots, shape.frames)
        yield window


def _nearest(frames: Iterator[Frame], slots: range) -> Iterator[Frame | None]:
    before, after = None, next(frames, None)
    for slot in slots:
        seconds = slot / FRAME_RATE_HZ
        while after and after.seconds <= seconds:
            before, after = after, next(frames, None)
        behind = seconds - before.seconds if before else math.inf
        ahead = after.seconds - seconds if after else math.inf
        # A tie goes to the frame on screen, whichever way its timestamp was rounded.
        offset, frame = (behind, before) if behind <= ahead + ROUNDING_SECONDS else (ahead, after)
        yield frame if round(offset, 6) <= MAX_FRAME_OFFSET_SECONDS else None


def _decode(
    path: Path, info: VideoInfo, offset_seconds: float, start_seconds: float, heartbeat: Callable[[], None]
) -> Iterator[Frame]:
    shift_seconds = offset_seconds - info.origin_seconds
    with open_container(path) as container:
        stream = container.streams[info.video_stream]
        assert isinstance(stream, av.VideoStream)
        decoder = stream.codec_context
        decoder.thread_count = 1  # the workers already fill the cores
        # A frame that no other is predicted from is not deblocked. That changes a crop far less than its JPEG does.
        deblocking = {"skip_loop_filter": "noref"} if decoder.name == "h264" else {}
        decoder.options = {"max_pixels": str(MAX_PIXELS)} | deblocking
        orientation, latest_seconds, broken, errors = None, -math.inf, False, 0
        shapes = _PixelShapes(stream)
        slots: deque[int] = deque(maxlen=_MOST_REORDERED + 1)
        is_avi, tick_seconds = container.format.name == "avi", float(stream.time_base or 0)
        can_skip = decoder.name == "h264" and container.format.name.startswith(("mov", "matroska"))
        for packet in packets_from(container, stream, start_seconds - shift_seconds):
            heartbeat()
            if packet.dts is not None:
                slots.append(packet.dts)
            if can_skip:
                is_shown = _fills_a_slot(packet, tick_seconds, shift_seconds, start_seconds)
                decoder.skip_frame = "DEFAULT" if is_shown else "NONREF"
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                broken, errors = True, errors + 1
                continue
            aspects = shapes.after(packet, frames)
            if is_avi:
                _restamp(frames, list(slots), 0 if packet.dts is None else decoder.reorder_depth)
            for frame, aspect in zip(frames, aspects, strict=True):
                # Damage smears into every frame until the next keyframe.
                broken = frame.is_corrupt or (broken and not frame.key_frame)
                if broken or frame.time is None or frame.time + shift_seconds <= latest_seconds:
                    continue
                orientation = orientation or Orientation.of(frame, aspect)
                if aspect != orientation.pixel_aspect:
                    orientation = replace(orientation, pixel_aspect=aspect)
                latest_seconds = frame.time + shift_seconds
                yield Frame(frame, orientation, latest_seconds)
        if errors and orientation is None:
            raise ClipError("damaged", "none of its pictures can be decoded")


class _PixelShapes:
    """Follows a stream's pixel aspect ratio, which a broadcast changes from one programme to the next."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._decoder = stream.codec_context
        self._stated, coded = float(stream.sample_aspect_ratio or 0), self._decoder.sample_aspect_ratio
        # A container that disagrees with its stream was set to correct it, and holds throughout.
        self._overridden = bool(self._stated) and not self._is_stated(float(coded or 0))
        self._by_pts: dict[int, float] = {}
        self._newest = 0.0

    def after(self, packet: av.Packet, frames: list[av.VideoFrame]) -> list[float]:
        """Return the ratios of the frames that left the decoder as this packet went in."""
        if packet.is_keyframe or not self._newest:
            coded = float(self._decoder.sample_aspect_ratio or 1)
            self._newest = (self._stated or 1) if self._overridden or self._is_stated(coded) else coded
        # The decoder tells only of its newest packet, and the frames that leave it are older.
        if packet.pts is not None:
            self._by_pts[packet.pts] = self._newest
        return [self._newest if frame.pts is None else self._by_pts.pop(frame.pts, self._newest) for frame in frames]

    def _is_stated(self, aspect: float) -> bool:
        return math.isclose(aspect, self._stated or 1, rel_tol=0.01)  # containers round it


def _fills_a_slot(packet: av.Packet, tick_seconds: float, shift_seconds: float, start_seconds: float) -> bool:
    """False for a frame before the start, or between slots in fast video. It is decoded only if others need it."""
    if packet.pts is None or not packet.duration or not tick_seconds:
        return True
    seconds, lasts = packet.pts * tick_seconds + shift_seconds, packet.duration * tick_seconds
    off_slot = abs(math.remainder(seconds, 1 / FRAME_RATE_HZ))
    return seconds >= start_seconds - ROUNDING_SECONDS and off_slot <= lasts / 2 + 2 * ROUNDING_SECONDS


def _restamp(frames: list[av.VideoFrame], slots: list[int], held_back: int) -> None:
    """Give an AVI's frames their true times: the nth frame to leave the decoder belongs in the nth packet's slot.

    AVI has no presentation times, and ffmpeg's guesses at them are late and out of order where there are B-frames.
    """
    for behind, frame in enumerate(reversed(frames), held_back + 1):
        frame.pts = slots[-behind] if behind <= len(slots) else None
