"""The paper's audio feature."""

import numpy as np
from numpy.typing import NDArray
from python_speech_features import logfbank

from pipeline.chunk import SAMPLE_RATE_HZ


def log_filterbank(audio: NDArray[np.int16]) -> NDArray[np.float32]:
    """55 steps × 40 mel filters for a chunk's sound, with zero mean and unit variance over the whole array."""
    bank = logfbank(audio.astype(float), SAMPLE_RATE_HZ, winlen=0.01, winstep=0.005, nfilt=40, preemph=0.97)
    return ((bank - bank.mean()) / max(bank.std(), 1e-6)).astype(np.float32)
