"""The paper's audio feature: `python_speech_features.logfbank`, without making its filters anew for each chunk."""

import functools

import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.chunk import FBANK_FILTERS, SAMPLE_RATE_HZ

_WINDOW_SAMPLES = 160
_STEP_SAMPLES = 80
_FFT_SAMPLES = 512
_PRE_EMPHASIS = 0.97


@functools.cache
def _filters() -> NDArray[np.float64]:
    from python_speech_features import get_filterbanks  # brings SciPy, which readers of a corpus need not wait for

    return get_filterbanks(FBANK_FILTERS, _FFT_SAMPLES, SAMPLE_RATE_HZ).T


def log_filterbank(audio: NDArray[np.int16]) -> NDArray[np.float32]:
    """Compute 40 log mel energies every 5 ms, scaled to zero mean and unit variance over the whole array."""
    emphasised = audio - _PRE_EMPHASIS * np.r_[0.0, audio[:-1]]
    windows = np.lib.stride_tricks.sliding_window_view(emphasised, _WINDOW_SAMPLES)[::_STEP_SAMPLES]
    energy = np.abs(np.fft.rfft(windows, _FFT_SAMPLES)) ** 2 @ _filters() / _FFT_SAMPLES
    bank = np.log(np.where(energy == 0, np.finfo(float).eps, energy))
    return ((bank - bank.mean()) / max(bank.std(), 1e-6)).astype(np.float32)
