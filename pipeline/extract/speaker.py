"""Telling who speaks, from how each mouth moves with the audio."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from avgaze.labelers.faces import Floats
from avgaze.pipeline.chunk import FRAME_RATE_HZ, FRAMES, SAMPLE_RATE_HZ

CONTEXT_WINDOWS = 5  # on each side: 280 ms alone holds one syllable
PEER_SIZE_SHARE = 0.5  # a face smaller than this share of another is in its background

_FRAME_SAMPLES = SAMPLE_RATE_HZ // FRAME_RATE_HZ
_BAND_HZ = (700, 3000)  # the formants that an open mouth lets out
_LAGS_FRAMES = range(-1, 4)  # lips lead the voice, and real files are a little out of step
_MIN_FRAMES = 3 * FRAMES

# Lip movement at the rate of syllables, as a share of the distance from brow to chin.
_STILL = 0.0015
_TALKING = 0.003
# Correlations. They are weak evidence: a mouth that says something else reaches _STRONG one time in seventeen.
_WEAK = 0.2
_STRONG = 0.45
_DECISIVE = 0.55
_CLEAR_LEAD = 0.35


@dataclass(frozen=True)
class Evidence:
    """How much one face's lips move around one window, and how well they follow the audio."""

    av_score: float  # −1..1: the correlation of mouth and loudness; 0 where it cannot be measured
    movement: float
    movement_now: float  # in the window and its two neighbours


def loudness(audio: Floats) -> Floats:
    """Measure the loudness of speech at each frame, over the 40 ms centred on it."""
    padded = np.concatenate([np.zeros(_FRAME_SAMPLES // 2), np.nan_to_num(audio)])
    frames = padded[: len(audio)].reshape(-1, _FRAME_SAMPLES)
    spectrum = np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES))
    low, high = (hertz // FRAME_RATE_HZ for hertz in _BAND_HZ)
    return (np.abs(spectrum[:, low:high]) ** 2).sum(1) ** 0.25


def could_speak(track: int, lip_steps: Mapping[int, Floats], face_sizes_px: Mapping[int, float]) -> bool:
    """Tell whether this face may be the speaker of a window.

    A lone face always may. Among several, its lips must move in this very window, and not far less than those of a face
    of comparable size.
    """
    if len(lip_steps) == 1:
        return True
    paces = {other: _rms(steps) for other, steps in lip_steps.items()}
    peers = [other for other in paces if face_sizes_px[other] >= PEER_SIZE_SHARE * face_sizes_px[track]]
    return paces[track] >= max(_TALKING, 0.5 * max(paces[peer] for peer in peers))


def av_sync_score(lip_steps: Floats, loud: Floats) -> list[Evidence]:
    """Score how well a face's lips follow the audio, for each window of a shot.

    Both inputs have one value a frame. `lip_steps` is NaN where the face is not seen.
    """
    opening = np.where(np.isnan(lip_steps), np.nan, np.nancumsum(lip_steps))
    mouth, voice = _syllables(opening), _syllables(loud)
    margin = max(map(abs, _LAGS_FRAMES))
    padded = np.pad(voice, margin)
    voices = np.array([padded[margin + lag :][: len(voice)] for lag in _LAGS_FRAMES])

    def around(window: int, reach: int) -> tuple[Floats, Floats]:
        span = slice(max(0, window - reach) * FRAMES, (window + reach + 1) * FRAMES)
        seen = ~np.isnan(mouth[span])
        return mouth[span][seen], voices[:, span][:, seen]

    evidence = []
    for window in range(len(mouth) // FRAMES):
        lips, sounds = around(window, CONTEXT_WINDOWS)
        scale = np.sqrt(lips @ lips * (sounds * sounds).sum(1)) + 1e-9
        score = float((sounds @ lips / scale).max()) if len(lips) >= _MIN_FRAMES else 0.0
        evidence.append(Evidence(score, _rms(lips), _rms(around(window, 1)[0])))
    return evidence


def is_talking(face: Evidence) -> bool:
    """Tell whether the lips move enough for speech, both in this window and around it."""
    return min(face.movement, face.movement_now) >= _TALKING


def is_speaker(face: Evidence, rivals: Sequence[Evidence], unseen_rival: bool) -> bool:
    """Tell whether this face clearly speaks.

    An unseen rival is someone in the shot whose mouth cannot be measured now.
    """
    if not rivals and not unseen_rival:
        return True
    if not is_talking(face) or face.av_score < (_STRONG if unseen_rival else _WEAK):
        return False

    def beats(rival: Evidence) -> bool:
        quieter = rival.movement_now < 0.5 * face.movement_now
        if quieter and (rival.movement < _STILL or rival.av_score < face.av_score):
            return True
        as_lively = face.movement_now >= 0.5 * rival.movement_now
        return as_lively and face.av_score >= max(_DECISIVE, rival.av_score + _CLEAR_LEAD)

    return all(map(beats, rivals))


def _syllables(signal: Floats) -> Floats:
    """What changes at about 2 to 7 Hz. Smiles, pauses and landmark noise lie outside that."""
    return np.where(np.isnan(signal), np.nan, _smooth(signal, 0.7) - _smooth(signal, 3))


def _smooth(signal: Floats, sigma_frames: float) -> Floats:
    reach = 3 * FRAMES // 2
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_frames) ** 2)
    total, weight = (np.convolve(x, kernel)[reach:-reach] for x in (np.nan_to_num(signal), ~np.isnan(signal)))
    return total / np.maximum(weight, 1e-9)


def _rms(values: Floats) -> float:
    return float(np.sqrt(values @ values / max(len(values), 1)))
