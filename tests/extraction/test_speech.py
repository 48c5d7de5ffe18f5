"""Speech against other sounds, and the evidence on made-up signals."""

import numpy as np
import pytest

from avgaze.pipeline.extract.av_sync import IN_STEP, LAGS_FRAMES, _posterior, weigh_evidence
from avgaze.pipeline.extract.motion import MOUTH_FEATURES
from avgaze.pipeline.extract.speech import measure_sound
from avgaze.pipeline.rendering import Scene, render_audio

SECONDS = np.arange(15 * 4480) / 16000
NOISE = np.random.default_rng(0).normal(0, 1000, len(SECONDS))
SPEECH = render_audio(Scene(seconds=4.2)).astype(float)


@pytest.mark.parametrize(
    "audio",
    [
        3000 * np.sin(2 * np.pi * 440 * SECONDS),
        3000 * np.sin(2 * np.pi * (400 * SECONDS + 200 * SECONDS**2)),
        3000 * np.sin(2 * np.pi * 1000 * SECONDS) * (SECONDS % 0.5 < 0.3) + NOISE / 100,
        sum(1000 * np.sin(2 * np.pi * 50 * harmonic * SECONDS) for harmonic in range(1, 12)),
        NOISE,
        np.convolve(NOISE, np.ones(20) / 20, "same"),
        NOISE * 0,
    ],
    ids=["tone", "sweep", "beeps", "mains hum", "hiss", "rumble", "silence"],
)
def test_these_are_not_speech(audio):
    assert not measure_sound(audio).near_speech.any()


@pytest.mark.parametrize("audio", [SPEECH, SPEECH / 100, SPEECH + NOISE], ids=["clean", "quiet", "noisy"])
def test_these_are_speech(audio):
    assert measure_sound(audio).near_speech.all()


@pytest.mark.parametrize("filler", [3 * NOISE, 4000 * np.sin(2 * np.pi * 1000 * SECONDS)], ids=["hiss", "bleep"])
def test_a_loud_gap_in_speech_is_no_pause(filler):
    audio = np.where((SECONDS > 1.35) & (SECONDS < 2.3), filler, SPEECH)
    assert np.flatnonzero(~measure_sound(audio).near_speech).tolist() == [5, 6, 7]


@pytest.mark.parametrize("seed", range(20))
def test_evidence_is_a_probability_whatever_is_unseen_and_a_random_mouth_seldom_convinces(seed):
    random = np.random.default_rng(seed)
    windows = random.integers(1, 16)
    steps = random.normal(0, 0.02, (windows, 7, MOUTH_FEATURES))
    steps[random.random(windows) < random.random()] = np.nan
    evidence = weigh_evidence(steps.reshape(-1, MOUTH_FEATURES), measure_sound(SPEECH[: windows * 4480]))
    assert ((evidence.speaking >= 0) & (evidence.speaking + evidence.out_of_step <= 1)).all()
    assert evidence.speaking.max() < 0.9 and (abs(evidence.av_score) <= 1).all()


def test_a_sound_that_fits_best_a_syllable_late_is_out_of_step_though_it_also_fits_in_step():
    log_ratios = np.full((10, len(LAGS_FRAMES), 3), -0.3)
    log_ratios[:, LAGS_FRAMES == 2], log_ratios[:, LAGS_FRAMES == 9] = 0.66, 0.75
    by_lag = _posterior(log_ratios, np.array([0.0014, 0.084])).sum(2)
    assert by_lag[:, IN_STEP].sum(1).max() < 0.5 < by_lag[:, ~IN_STEP].sum(1).min()
