"""Decoding audio and placing it by its timestamps, so that a late start or a gap shifts nothing after it."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.video.container import NO_STREAM, VideoInfo, open_container, packets_from
from avgaze.pipeline.video.resampling import to_mono, unbroken_runs

_WARM_UP_SECONDS = 0.5  # decoders and the resampler need a run-up

Samples = NDArray[np.float32]


def read_audio(path: Path, info: VideoInfo, start_seconds: float, count: int) -> Samples:
    """Read `count` mono samples at 16 kHz from this time of the file, scaled as int16. Gaps are NaN."""
    audio = np.full(count, np.nan, np.float32)
    if info.audio_stream == NO_STREAM:
        return audio
    start_stamp = info.origin_seconds + start_seconds
    frames = _decode(path, info, start_stamp - _WARM_UP_SECONDS, start_stamp + count / SAMPLE_RATE_HZ + 0.1)
    for stamp, channels in unbroken_runs(frames):
        at = round((stamp - start_stamp) * SAMPLE_RATE_HZ)
        low, high = max(at, 0), min(at + len(channels), count)
        if low < high:
            audio[low:high] = to_mono(channels[low - at : high - at]) * 32768
    return audio


def to_int16(audio: Samples) -> NDArray[np.int16]:
    """Round samples to int16, with 0 in the gaps."""
    return np.nan_to_num(audio).round().clip(-32768, 32767).astype(np.int16)


def _decode(path: Path, info: VideoInfo, start_stamp: float, end_stamp: float) -> Iterator[av.AudioFrame]:
    with open_container(path, for_audio=True) as container:
        stream = container.streams[info.audio_stream]
        tick_seconds = float(stream.time_base or 0)
        for packet in packets_from(container, stream, start_stamp):
            if packet.pts is not None and tick_seconds and packet.pts * tick_seconds < start_stamp:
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
