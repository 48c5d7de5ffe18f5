"""Choosing, among a file's sound tracks, the one that holds the speech."""

import contextlib
from collections.abc import Sequence

import av
import numpy as np
from av.stream import Stream
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.video.resampling import to_mono, unbroken_runs

_EXCERPT_SECONDS = 4
_FIRST_EXCERPTS = 15  # all of these are decoded, and then one in `_EXCERPT_STEP`
_EXCERPT_STEP = 8
# A track has speech if it has this many frames of it a second, or else this share of those in the best track.
_SURE_SPEECH_HZ = 1.5
_LEAST_SHARE = 0.1

_FRAME_SAMPLES, _HOP_SAMPLES = 640, 200
_BAND_HZ = (150, 3000)
_PITCH_LAGS = slice(SAMPLE_RATE_HZ // 400, SAMPLE_RATE_HZ // 70)
_AUDIBLE_RMS = 1e-3  # −60 dB of full scale
_OVER_BACKGROUND = 2  # in amplitude
_VOICED = 0.4  # autocorrelation at the pitch period
_LARGEST_GLIDE = 0.08  # of the pitch period, from one frame to the next


class SoundTrackChooser:
    """Listens to excerpts of several sound tracks as their packets go by, and then names the one to use."""

    def __init__(self, tracks: Sequence[Stream]) -> None:
        """Take the tracks in order of preference. A lone track is never decoded."""
        self._tracks = tracks
        self._meters = {track.index: _Meter() for track in tracks} if len(tracks) > 1 else {}

    def hear(self, packet: av.Packet, stamp_seconds: float) -> None:
        """Take the file's next packet, of any stream."""
        if meter := self._meters.get(packet.stream_index):
            meter.hear(packet, stamp_seconds)

    def choice(self) -> Stream | None:
        """Return the first track with speech, or else the first that is audible, or else the first."""
        if not self._meters:
            return next(iter(self._tracks), None)
        for meter in self._meters.values():
            meter.end_excerpt()
        enough = _LEAST_SHARE * max(meter.speech_frames for meter in self._meters.values())

        def merit(track: Stream) -> tuple[bool, bool]:
            meter = self._meters[track.index]
            sure = meter.speech_frames > _SURE_SPEECH_HZ * meter.heard_seconds
            return sure or meter.speech_frames >= enough, meter.audible

        return max(self._tracks, key=merit)


class _Meter:
    def __init__(self) -> None:
        self.speech_frames, self.heard_seconds, self.audible = 0, 0.0, False
        self._first_stamp: float | None = None
        self._excerpt = 0
        self._decoded: list[av.AudioFrame] = []

    def hear(self, packet: av.Packet, stamp_seconds: float) -> None:
        if self._first_stamp is None:
            self._first_stamp = stamp_seconds
        excerpt = int((stamp_seconds - self._first_stamp) / _EXCERPT_SECONDS)
        if excerpt != self._excerpt:
            self.end_excerpt()
            self._excerpt = excerpt
        if excerpt < _FIRST_EXCERPTS or excerpt % _EXCERPT_STEP == 0:
            with contextlib.suppress(av.FFmpegError):  # a damaged track must not cost the file its good one
                self._decoded += [frame for frame in packet.decode() if isinstance(frame, av.AudioFrame)]

    def end_excerpt(self) -> None:
        decoded, self._decoded = self._decoded, []
        with contextlib.suppress(av.FFmpegError):
            for _, channels in unbroken_runs(iter(decoded)):
                if len(channels) >= _FRAME_SAMPLES:
                    levels, speech = _levels_and_speech(np.nan_to_num(to_mono(channels)))
                    self.audible |= bool(np.percentile(levels, 90) > _AUDIBLE_RMS)
                    self.speech_frames += speech
                    self.heard_seconds += len(channels) / SAMPLE_RATE_HZ


def _levels_and_speech(samples: NDArray[np.float32]) -> tuple[NDArray[np.float32], int]:
    """Measure each short frame's RMS in the band of speech, and count the frames that sound like a voice.

    A voice rises above its background and has a pitch that glides. Hiss has no pitch, and a tone or a beep holds its.
    """
    taper = np.hanning(_FRAME_SAMPLES).astype(np.float32)
    frames = sliding_window_view(samples, _FRAME_SAMPLES)[::_HOP_SAMPLES] * taper
    hertz = np.fft.rfftfreq(1024, 1 / SAMPLE_RATE_HZ)
    power = np.abs(np.fft.rfft(frames, 1024)) ** 2 * ((hertz > _BAND_HZ[0]) & (hertz < _BAND_HZ[1]))
    correlation = np.fft.irfft(power)
    levels = np.sqrt(correlation[:, 0] / (taper @ taper))
    voiced = correlation[:, _PITCH_LAGS].max(1) > _VOICED * correlation[:, 0]
    voiced &= levels > max(_AUDIBLE_RMS, _OVER_BACKGROUND * float(np.percentile(levels, 10)))
    periods = correlation[:, _PITCH_LAGS].argmax(1) + _PITCH_LAGS.start
    steps = np.diff(np.log(periods))
    smooth = voiced[1:] & voiced[:-1] & (np.abs(steps) < _LARGEST_GLIDE)
    return levels, int(np.sum(smooth[1:] & smooth[:-1] & (steps[1:] * steps[:-1] > 0)))
