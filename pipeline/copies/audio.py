"""Telling whether two sets of chunks hold a stretch of the same recorded audio.

However a copy is shifted, the first or the last 128 ms of a stored chunk lie within one window of the copy.
Spectrograms say which stored excerpts are worth trying, and the whitened waveforms decide.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import scipy  # loads `signal` on first use, which takes half a second
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.copies.signatures import digests_of
from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.manifest import Shard
from avgaze.pipeline.corpus.reading import read_video
from avgaze.pipeline.corpus.snapshot import Snapshot

LEAST_PROMINENCE = 0.6

_EXCERPT_SAMPLES = 2048
_FRAME_SAMPLES = 512
_HOP_SAMPLES = 64
_EXCERPT_FRAMES = (_EXCERPT_SAMPLES - _FRAME_SAMPLES) // _HOP_SAMPLES + 1
_BAND_HZ = (250, 3450)  # what a telephone or a low bitrate keeps
_BANDS = 17
_LEAST_RMS = 3.0  # in steps of int16
_CHANGE_FRAMES = 12
_LEAST_CHANGE_DB = 4.5  # over those frames; hiss changes by less
_FLOOR = 0.003  # of the loudest amplitude; an encoder does not keep what is fainter
_CANDIDATES = 3
_LEAST_LIKENESS = 0.7  # of two spectrograms, for their waveforms to be compared
_PEAK_SAMPLES = 24

AUDIO_COLUMNS = ["video_id", "chunk_id", "audio"]

_MOST_CHUNKS = 2048  # of one video; more would make comparing two long ones quadratic


class AudioMatcher:
    """Compares windows of audio with the stored audio of one video."""

    def __init__(self, audio: Iterable[NDArray[np.int16]]) -> None:
        changing = [_padded(window) for window in audio if not _is_steady(window)]
        self._excerpts = [
            one[part] for part in (np.s_[:_EXCERPT_SAMPLES], np.s_[-_EXCERPT_SAMPLES:]) for one in changing
        ]
        self._patterns = np.array([_patterns(excerpt)[0] for excerpt in self._excerpts])

    def prominence(self, window: NDArray[np.int16]) -> float:
        """Score from 0 to 1 how far the window's best alignment with a stored excerpt stands above all others."""
        if not len(self._excerpts):
            return 0.0
        window = _padded(window)
        likeness = (self._patterns @ _patterns(window).T).max(axis=1)
        closest = np.argsort(-likeness, kind="stable")[:_CANDIDATES]
        candidates = closest[likeness[closest] > _LEAST_LIKENESS].tolist()
        if not candidates:
            return 0.0
        whitened = _whiten(window)
        return max(_prominence(_whiten(self._excerpts[row]), window, whitened) for row in candidates)

    def matches(self, audio: NDArray[np.int16]) -> bool:
        """Tell whether any of these windows repeats a stored excerpt."""
        return any(self.prominence(window) >= LEAST_PROMINENCE for window in audio)


def _padded(window: NDArray[np.int16]) -> NDArray[np.int16]:
    """Give a chunk of three frames, which is shorter than an excerpt, room to be shifted in."""
    return np.pad(window, _FRAME_SAMPLES) if len(window) < _EXCERPT_SAMPLES else window


def _band_powers(samples: NDArray[np.int16]) -> Floats:
    """Compute a spectrogram of power, as frames × bands."""
    frames = sliding_window_view(samples.astype(np.float32), _FRAME_SAMPLES)[::_HOP_SAMPLES]
    power = np.abs(scipy.fft.rfft(frames * np.hanning(_FRAME_SAMPLES).astype(np.float32))) ** 2
    low, high = (hz * _FRAME_SAMPLES // SAMPLE_RATE_HZ for hz in _BAND_HZ)
    return power[:, low:high].reshape(len(frames), _BANDS, -1).sum(axis=2)


def _decibels(powers: Floats) -> Floats:
    """Convert spectrograms on the last two axes to decibels, with everything inaudible made equal."""
    floor = powers.max(axis=(-2, -1), keepdims=True) * _FLOOR**2 + _LEAST_RMS**2 * _FRAME_SAMPLES
    return 10 * np.log10(powers + floor)


def _is_steady(window: NDArray[np.int16]) -> bool:
    """Whether it is silence, hiss, a tone or a hum. The median overlooks the instant at which one starts or stops."""
    decibels = _decibels(_band_powers(window))
    change = np.sqrt(((decibels[_CHANGE_FRAMES:] - decibels[:-_CHANGE_FRAMES]) ** 2).mean(axis=1))
    return bool(np.median(change) < _LEAST_CHANGE_DB)


def _patterns(samples: NDArray[np.int16]) -> Floats:
    """For each place where an excerpt could start, how its bands change, as a unit vector."""
    decibels = _decibels(sliding_window_view(_band_powers(samples), _EXCERPT_FRAMES, axis=0)[..., ::3])
    change = (decibels - decibels.mean(axis=2, keepdims=True)).reshape(len(decibels), -1)
    return change / (np.linalg.norm(change, axis=1, keepdims=True) + 1)


def _whiten(samples: NDArray[np.int16]) -> Floats:
    """Make every audible frequency equally loud at all times, so that no one vowel decides a match."""
    hz, _, spectra = scipy.signal.stft(samples.astype(np.float32), SAMPLE_RATE_HZ, nperseg=256)
    spectra[(hz < _BAND_HZ[0]) | (hz > _BAND_HZ[1])] = 0
    amplitude = np.abs(spectra)
    return scipy.signal.istft(spectra / (amplitude + _FLOOR * amplitude.max() + 1e-6), nperseg=256)[1][: len(samples)]


def _prominence(excerpt: Floats, window: NDArray[np.int16], whitened: Floats) -> float:
    """The lead of the cross-correlation's peak over the next, as a share of the lead that it could have.

    The peak's height alone would not do: a vowel or a hum is periodic, and fits any like it at many lags.
    """
    energy = np.cumsum(np.r_[0, whitened.astype(float) ** 2])
    spans = np.maximum(energy[len(excerpt) :] - energy[: -len(excerpt)], 0)
    products = np.abs(scipy.signal.correlate(whitened, excerpt, "valid", "fft"))
    correlation = products / (np.sqrt(spans * float(excerpt @ excerpt)) + 1e-9)
    peak = int(correlation.argmax())
    rival = correlation[np.abs(np.arange(len(correlation)) - peak) > _PEAK_SAMPLES].max()
    aligned = _whiten(window[peak : peak + len(excerpt)])  # whitened over the same frames, copies come out equal
    height = abs(aligned @ excerpt) / (np.linalg.norm(aligned) * np.linalg.norm(excerpt) + 1e-9)
    return float((height - rival) / (1.05 - rival))  # the 0.05 keeps two perfect peaks from giving 0 / 0


def read_audio(corpus: Snapshot, shards: Iterable[Shard], video_id: str) -> Iterator[pa.Table]:
    """Yield the `AUDIO_COLUMNS` of the video's rows, a row group at a time."""
    return read_video(corpus, shards, video_id, AUDIO_COLUMNS)


def shares_audio(stored: Iterable[pa.Table], offered: Iterable[pa.Table]) -> bool:
    """Tell whether any offered chunk repeats the audio of a stored one."""
    matcher = matcher_of(stored)
    return any(matcher.matches(to_numpy(rows, "audio")) for rows in offered if len(rows))


def matcher_of(stored: Iterable[pa.Table]) -> AudioMatcher:
    """Build a matcher from a sample of the stored chunks.

    The sample is the chunks with the lowest digests, so it is the same in whatever order the rows come.
    """
    windows: dict[int, np.ndarray] = {}
    for rows in stored:
        windows.update(zip(digests_of(rows).tolist(), map(np.copy, to_numpy(rows, "audio")), strict=True))
        if len(windows) > _MOST_CHUNKS:
            windows = {digest: windows[digest] for digest in sorted(windows)[:_MOST_CHUNKS]}
    return AudioMatcher([windows[digest] for digest in sorted(windows)])
