import numpy as np
import pytest
from python_speech_features import logfbank

from avgaze.pipeline.filterbank import log_filterbank


@pytest.mark.parametrize("loudest, silent_samples", [(3, 0), (32767, 0), (500, 900)])
def test_it_is_the_librarys_normalised(loudest, silent_samples):
    audio = np.random.default_rng(loudest).integers(-loudest, loudest, 4480).astype(np.int16)
    audio[:silent_samples] = 0
    bank = logfbank(audio.astype(float), 16000, winlen=0.01, winstep=0.005, nfilt=40, preemph=0.97)
    assert log_filterbank(audio) == pytest.approx((bank - bank.mean()) / bank.std(), abs=1e-5)
