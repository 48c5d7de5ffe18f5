"""Measuring a shot's sound: its level in each band and frame, and where it is speech."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy  # which loads ndimage on first use, so that a driver never does
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.pipeline.chunk import FRAME_RATE_HZ, FRAME_SAMPLES, PAPER_SHAPE

BAND_EDGES_HZ = (75, 300, 550, 850, 1300, 1900, 2700, 4000, 7900)

_VOICE_BANDS = slice(1, 7)
_PAUSE_FRAMES = 21  # a window this near to speech is a pause in it
_MIN_MODULATION_DB = 2.6  # steady noise wanders by 1.5 dB, and speech by 4 dB or more
_TONE_BINS = 3  # on each side of the peak
_TONE_SHARE = 0.98
_NOISE_FLATNESS = 0.48  # noise has 0.6, and a voice 0.3
_FILLER_SHARE = 0.8
_STEADY_DB = 1.5
_LOUD_DB = 12  # below the shot's loud frames


@dataclass(frozen=True)
class Sound:
    """What the speaker rule needs of a shot's sound."""

    levels: Floats  # frames × bands, each band relative to its own mean
    near_speech: NDArray[np.bool_]  # by window: it is speech, or a short pause in speech
    loud_share: Floats  # by window: the share of its frames in which a voice is heard

    @property
    def window_frames(self) -> int:
        return len(self.levels) // len(self.loud_share)


def measure_sound(audio: Floats, window_frames: int = PAPER_SHAPE.frames) -> Sound:
    """Measure the sound of whole windows, over the 40 ms centred on each frame. Gaps count as silence."""
    padded = np.concatenate([np.zeros(FRAME_SAMPLES // 2, np.float32), np.nan_to_num(audio)])
    frames = padded[: len(audio)].reshape(-1, FRAME_SAMPLES)
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME_SAMPLES).astype(np.float32))).astype(float) ** 2
    edges = np.array(BAND_EDGES_HZ) // FRAME_RATE_HZ
    bands = np.add.reduceat(power, edges, axis=1)[:, :-1]
    voice_db = 10 * np.log10(bands[:, _VOICE_BANDS].sum(1) + 1)
    loud = voice_db > np.percentile(voice_db, 90) - _LOUD_DB
    tonal = _is_tone(power[:, edges[0] : edges[-1]], bands.sum(1))
    around = functools.partial(_around, window_frames=window_frames)
    is_tone = around(loud & tonal).sum(1) > 0.7 * around(loud).sum(1)
    # A pause is quiet. A window that is loud and wholly a tone or steady noise is none.
    is_filler = (loud & (tonal | _is_noise(power))).reshape(-1, window_frames).mean(1) > _FILLER_SHARE
    is_filler &= np.median(np.abs(np.diff(voice_db.reshape(-1, window_frames))), axis=1) < _STEADY_DB
    return Sound(
        (bands / (bands.mean(0) + 1e-6 * bands.mean() + 1)) ** 0.25,
        _modulated(bands[:, _VOICE_BANDS], window_frames) & ~is_tone & ~is_filler,
        loud.reshape(-1, window_frames).mean(1),
    )


def _modulated(bands: Floats, window_frames: int) -> NDArray[np.bool_]:
    """Whether the level around each window rises and falls as it does with syllables."""
    low, high = bands[:, :3].sum(1), bands[:, 3:].sum(1)
    levels_db = [10 * np.log10(power + 1e-4 * bands.sum(1).mean() + 1) for power in (low, high)]
    # Percentiles, so that a click, or the start of the sound, is not taken for a syllable.
    spreads_db = [
        np.subtract(*np.percentile(_around(level, window_frames), [90, 20], axis=1)) / 2.1 for level in levels_db
    ]
    return np.maximum(*spreads_db) >= _MIN_MODULATION_DB


def _is_tone(power: Floats, total: Floats) -> NDArray[np.bool_]:
    near_peak = np.abs(np.arange(power.shape[1]) - power.argmax(1)[:, None]) <= _TONE_BINS
    return (power * near_peak).sum(1) > _TONE_SHARE * total


def _is_noise(power: Floats) -> NDArray[np.bool_]:
    """Whether each frame's spectrum has no harmonics: it is as flat about its own envelope as that of noise."""
    voice = power[:, 8:120] + 1e-6
    relative = voice / scipy.ndimage.uniform_filter1d(voice, 15, axis=1).clip(1e-6)
    return np.exp(np.log(relative).mean(1)) > _NOISE_FLATNESS


def _around(by_frame: NDArray, window_frames: int) -> NDArray:
    """Windows × the frames of each and its neighbours. At the ends of a shot, the span moves inward."""
    span = min(2 * _PAUSE_FRAMES + window_frames, len(by_frame))
    starts = np.arange(0, len(by_frame), window_frames) - _PAUSE_FRAMES
    return sliding_window_view(by_frame, span)[starts.clip(0, len(by_frame) - span)]
