"""Weighing whether a mouth makes the speech that is heard.

Mouth and sound are each reduced to a few components that rise and fall together in speech (canonical correlation).
Their products are the evidence, which is summed over the whole shot at every offset of the sound.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads ndimage on first use, so that a driver never does
from numpy.lib.stride_tricks import sliding_window_view

from avgaze.labelers.faces import Floats
from avgaze.pipeline.extract import av_sync_weights
from avgaze.pipeline.extract.speech import Sound

LAGS_FRAMES = np.arange(-20, 21)  # by how much the sound is late
IN_STEP = (LAGS_FRAMES >= -3) & (LAGS_FRAMES <= 4)  # −120 to 160 ms, which real files stray by
COMPONENT_SHARES = np.array([0.85, 0.48, 0.2])  # in proportion to their correlations in speech
SCORE_FRAMES = 77  # around a chunk, for its av_score

_NEAR, _FAR = (np.exp(-0.5 * ((LAGS_FRAMES - 0.5) / spread) ** 2) for spread in (2, 10))
_LAG_PRIOR = np.where(IN_STEP, 0.8 * _NEAR / _NEAR[IN_STEP].sum(), 0.2 * _FAR / _FAR[~IN_STEP].sum())
_GOOD_FIT = 4  # a log-likelihood ratio over the whole shot
_STRENGTHS = np.array([0.3, 0.55, 0.8])  # of the correlation: a covered mouth in a noisy room, up to a studio
_SAMPLES_PER_FRAME = 0.6  # independent ones
# That a face starts or stops being the speaker from one frame to the next: in a monologue or a dub, and in a talk.
_TURN_CHANCES = np.array([0.0002, 0.012])
_LOCAL_FRAMES = 10  # the standard deviation of the span over which a window's own evidence is summed
_STRONG_EVIDENCE = 0.36  # a frame; more in one window counts for less, as one jerk can make it

# The lower lip's movement at the rate of syllables, in face heights.
_STILL_LIPS = 0.0006
_TALKING_LIPS = 0.002
_STILL_LIPS_EVIDENCE = -0.21  # for each frame in which a voice is heard


@dataclass(frozen=True)
class Projection:
    """The weights that turn mouth features and band levels into components."""

    mouth: Floats  # features × components
    sound: Floats  # bands × components


FITTED = Projection(np.array(av_sync_weights.MOUTH), np.array(av_sync_weights.SOUND))


@dataclass(frozen=True)
class Evidence:
    """How well one face's mouth fits the sound, for each window of a shot."""

    speaking: Floats  # the probability that the voice is this face's own, and in step
    out_of_step: Floats  # that it is its own, but early or late
    local: Floats  # the log-likelihood ratio that it speaks, from the window and its neighbours alone
    av_score: Floats  # −1..1: the correlation around the window; 0 where it cannot be measured


def mouth_signals(mouth_steps: Floats) -> Floats:
    """Turn a track's steps, NaN where it is unseen, into features at the rate of syllables and of unit variance."""
    signals = _syllables(mouth_steps, are_steps=True)
    return _evened(_standardised(signals))


def sound_signals(sound: Sound) -> Floats:
    """Return the band levels at the rate of syllables, with unit variance over all bands."""
    signals = _syllables(sound.levels)
    return signals / (np.sqrt(np.mean(signals**2)) + 1e-9)


def weigh_evidence(mouth_steps: Floats, sound: Sound, projection: Projection = FITTED) -> Evidence:
    """Judge one face over a whole shot. `mouth_steps` has a row a frame, and is NaN where the face is not seen."""
    seen, frames = ~np.isnan(mouth_steps[:, 0]), sound.window_frames

    def by_window(by_frame: Floats) -> Floats:
        return by_frame.reshape(-1, frames, *by_frame.shape[1:]).sum(1)

    mouth = _standardised(mouth_signals(mouth_steps) @ projection.mouth)
    voice = np.pad(_standardised(sound_signals(sound) @ projection.sound), ((LAGS_FRAMES[-1],) * 2, (0, 0)))
    voices = sliding_window_view(voice, len(LAGS_FRAMES), axis=0) * seen[:, None, None]  # frames × components × lags
    heard = voices.any(1)
    products = by_window(np.einsum("fc,fcl->fl", mouth * COMPONENT_SHARES, voices))
    mouth_energy = by_window((mouth**2 @ COMPONENT_SHARES**2)[:, None] * heard)
    voice_energy = by_window(np.einsum("c,fcl->fl", COMPONENT_SHARES**2, voices**2))
    # Log-likelihood ratios of "it speaks" to "it does not": windows × lags × strengths.
    energy = (mouth_energy + voice_energy) / 2
    ratios = _SAMPLES_PER_FRAME * (products[..., None] * _STRENGTHS - energy[..., None] * _STRENGTHS**2 / 2)

    lips = np.sqrt(
        by_window(scipy.ndimage.uniform_filter1d(_syllables(mouth_steps[:, :1], True)[:, 0] ** 2, 5)).clip(0) / frames
    )
    stillness = np.interp(lips, [_STILL_LIPS, _TALKING_LIPS], [1, 0]) * seen[::frames]
    ratios += (_STILL_LIPS_EVIDENCE * stillness * sound.loud_share * frames)[:, None, None]
    strong = _STRONG_EVIDENCE * frames
    ratios = np.arcsinh(ratios / strong) * strong
    speaks = _posterior(ratios, _TURN_CHANCES * frames)
    likely = speaks.sum(0) / (speaks.sum() + 1e-300)  # the lags and strengths that hold if it ever speaks
    sigma = _LOCAL_FRAMES / frames
    local = (
        scipy.ndimage.gaussian_filter1d((ratios * likely).sum((1, 2)), sigma, mode="constant")
        * sigma
        * np.sqrt(2 * np.pi)
    )
    by_lag = speaks.sum(2)

    around = [
        scipy.ndimage.uniform_filter1d(x[:, IN_STEP], SCORE_FRAMES // frames | 1, 0, mode="constant")
        for x in (products, mouth_energy, voice_energy)
    ]
    scores = around[0] / (np.sqrt((around[1] * around[2]).clip(0)) * COMPONENT_SHARES.sum() + 1e-9)
    return Evidence(by_lag[:, IN_STEP].sum(1), by_lag[:, ~IN_STEP].sum(1), local, scores.max(1).clip(-1, 1))


def _posterior(log_ratios: Floats, turn_chance: Floats) -> Floats:
    """The probability, in each window, that the face speaks with each lag and strength, which hold for the shot.

    Speaking or not is a Markov chain of two states, solved forward and backward in odds for each chance of a turn.
    """
    ratios = np.exp(log_ratios)[..., None].repeat(len(turn_chance), -1)
    before, after = np.ones_like(ratios), np.ones_like(ratios)  # what the windows on each side say of this one
    for at in range(1, len(ratios)):
        before[at] = _next_odds(before[at - 1] * ratios[at - 1], turn_chance)
        after[-at - 1] = _next_odds(after[-at] * ratios[-at], turn_chance)
    log_fit = np.log((1 + before * ratios) / (1 + before)).sum(0)
    # Syllables are so regular that a sound which is one syllable late fits nearly as well in step, and the prior
    # would then decide. So it does not count against an offset that fits well, and best.
    fits_best_off = log_fit[~IN_STEP].max() > max(log_fit[IN_STEP].max(), _GOOD_FIT)
    weights = np.exp(log_fit - log_fit.max()) * (1 if fits_best_off else _LAG_PRIOR[:, None, None])
    odds = before * ratios * after
    return (odds / (1 + odds) * weights).sum(-1) / weights.sum()


def _next_odds(odds: Floats, turn_chance: Floats) -> Floats:
    return (odds * (1 - turn_chance) + turn_chance) / (odds * turn_chance + 1 - turn_chance)


def _syllables(signals: Floats, are_steps: bool = False) -> Floats:
    """What changes at 2 Hz and more, and 0 where nothing was seen. Smiles and pauses are slower."""
    seen = ~np.isnan(signals[:, :1])
    values = np.column_stack([np.nancumsum(signals, 0) if are_steps else signals, np.ones(len(signals))]) * seen
    fine, coarse = (scipy.ndimage.gaussian_filter1d(values, sigma, 0, mode="constant") for sigma in (0.4, 2.5))
    return (fine[:, :-1] / (fine[:, -1:] + 1e-12) - coarse[:, :-1] / (coarse[:, -1:] + 1e-12)) * seen


def _standardised(signals: Floats) -> Floats:
    return signals / (np.sqrt((signals**2).sum(0) / max(signals.any(1).sum(), 1)) + 1e-9)


def _evened(signals: Floats) -> Floats:
    """Turn down the moments in which everything moves, as when a hand passes."""
    return signals / np.sqrt(0.5 + scipy.ndimage.gaussian_filter1d((signals**2).mean(1), 4))[:, None]
