"""Turning decoded audio frames of any format into mono samples at 16 kHz."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import av
import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.chunk import SAMPLE_RATE_HZ

_JITTER_SECONDS = 0.015  # timestamps that wander by less mark no gap
# Recorders that stamp audio as it arrives wander further, and soon come back. After a gap, all stamps stay late.
_WANDER_SECONDS = 0.1
_FRAMES_AHEAD = 12


def unbroken_runs(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[float, NDArray[np.float32]]]:
    """Resample each unbroken stretch of one format, and yield its first timestamp and its samples × channels."""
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
        # Its threads would be idle, outlive it until a garbage collection, and hang one in a forked process.
        self._resampler = av.AudioResampler("flt", rate=SAMPLE_RATE_HZ, threads=1)
        self._waiting = av.AudioFifo()  # a call to the resampler costs more than one short frame's samples
        self._parts: list[NDArray[np.float32]] = [np.empty(0, np.float32)]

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

    def add(self, frame: av.AudioFrame) -> None:
        self._end_stamp += frame.samples / frame.sample_rate
        frame.pts = None  # or the queue would refuse stamps that wander
        self._waiting.write(frame)
        if self._waiting.samples >= frame.sample_rate:
            self._resample(self._waiting.read())

    def finish(self) -> tuple[float, NDArray[np.float32]]:
        if self._waiting.samples:
            self._resample(self._waiting.read())
        self._resample(None)
        return self._start_stamp, np.concatenate(self._parts).reshape(-1, self._channels)

    def _resample(self, frame: av.AudioFrame | None) -> None:
        for part in self._resampler.resample(frame):
            self._parts.append(np.frombuffer(bytes(part.planes[0]), np.float32, part.samples * self._channels))


def _form(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def to_mono(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Mix samples × channels down to one channel."""
    mixed = channels @ np.full(channels.shape[1], 1 / channels.shape[1], np.float32)
    energies = np.einsum("ij,ij->j", channels, channels)
    # A miswired microphone puts the voice on two channels in opposite phase, and their mean is silence.
    cancels = mixed @ mixed * channels.shape[1] ** 2 < 0.05 * energies.max()
    return channels[:, energies.argmax()] if cancels else mixed
