"""Decoding audio and placing it by its timestamps, so that a late start or a gap shifts nothing after it."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.video.container import NO_STREAM, VideoInfo, open_container, packets_from

_WARM_UP_SECONDS = 0.5  # decoders and the resampler need a run-up
_JITTER_SECONDS = 0.015  # timestamps that wander by less mark no gap
# Recorders that stamp audio as it arrives wander further, and soon come back. After a gap, all stamps stay late.
_WANDER_SECONDS = 0.1
_FRAMES_AHEAD = 12

Samples = NDArray[np.float32]


def read_audio(path: Path, info: VideoInfo, start_seconds: float, count: int) -> Samples:
    """Read `count` mono samples at 16 kHz from this time of the file, scaled as int16. Gaps are NaN."""
    audio = np.full(count, np.nan, np.float32)
    if info.audio_stream == NO_STREAM:
        return audio
    start_stamp = info.origin_seconds + start_seconds
    frames = _decode(path, info, start_stamp - _WARM_UP_SECONDS, start_stamp + count / SAMPLE_RATE_HZ + 0.1)
    for stamp, channels in _runs(frames):
        at = round((stamp - start_stamp) * SAMPLE_RATE_HZ)
        low, high = max(at, 0), min(at + len(channels), count)
        if low < high:
            audio[low:high] = _mono(channels[low - at : high - at]) * 32768
    return audio


def to_int16(audio: Samples) -> NDArray[np.int16]:
    """Round samples to int16, with 0 in the gaps."""
    return np.nan_to_num(audio).round().clip(-32768, 32767).astype(np.int16)


def _decode(path: Path, info: VideoInfo, start_stamp: float, end_stamp: float) -> Iterator[av.AudioFrame]:
    with open_container(path) as container:
        for packet in packets_from(container, container.streams[info.audio_stream], start_stamp):
            if packet.pts is not None and packet.time_base and packet.pts * float(packet.time_base) < start_stamp:
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                continue  # leaves a gap, which drops the windows that it touches
            for frame in frames:
                assert isinstance(frame, av.AudioFrame)
                if frame.time is not None and frame.time > end_stamp:
                    return
                yield frame


def _runs(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[float, Samples]]:
    """Each unbroken stretch of one format, resampled: its first timestamp, and samples × channels."""
    run: _Run | None = None
    ahead = deque(itertools.islice(frames, _FRAMES_AHEAD))
    while ahead:
        frame = ahead.popleft()
        ahead.extend(itertools.islice(frames, 1))
        if run is None or not run.continues_with(frame, ahead):
            if frame.time is None:
                continue
            if run:
                yield run.finish()
            run = _Run(frame)
        run.add(frame)
    if run:
        yield run.finish()


class _Run:
    def __init__(self, first: av.AudioFrame) -> None:
        self._form = _form(first)
        self._start_stamp = self._end_stamp = first.time or 0.0
        self._channels = first.layout.nb_channels
        # Channels are mixed afterwards: ffmpeg cannot mix a layout that it has no name for.
        self._resampler = av.AudioResampler("flt", rate=SAMPLE_RATE_HZ)
        self._parts: list[Samples] = [np.empty(0, np.float32)]

    def continues_with(self, frame: av.AudioFrame, ahead: Iterable[av.AudioFrame]) -> bool:
        if _form(frame) != self._form:
            return False
        due_stamp = self._end_stamp
        for one in (frame, *ahead):
            miss_seconds = 0 if one.time is None else abs(one.time - due_stamp)
            if not _JITTER_SECONDS < miss_seconds <= _WANDER_SECONDS:
                return miss_seconds <= _JITTER_SECONDS
            due_stamp += one.samples / one.sample_rate
        return False

    def add(self, frame: av.AudioFrame | None) -> None:
        if frame is not None:
            self._end_stamp += frame.samples / frame.sample_rate
        for part in self._resampler.resample(frame):
            self._parts.append(np.frombuffer(bytes(part.planes[0]), np.float32, part.samples * self._channels))

    def finish(self) -> tuple[float, Samples]:
        self.add(None)
        return self._start_stamp, np.concatenate(self._parts).reshape(-1, self._channels)


def _form(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _mono(channels: Samples) -> Samples:
    mixed = channels @ np.full(channels.shape[1], 1 / channels.shape[1], np.float32)
    energies = np.einsum("ij,ij->j", channels, channels)
    # A miswired microphone puts the voice on two channels in opposite phase, and their mean is silence.
    cancels = mixed @ mixed * channels.shape[1] ** 2 < 0.05 * energies.max()
    return channels[:, energies.argmax()] if cancels else mixed
