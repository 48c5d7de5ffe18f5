import subprocess

import imageio_ffmpeg
import numpy as np
import pytest

from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.copies.audio import AudioMatcher
from avgaze.pipeline.rendering import Scene, render_audio
from tests.copies.footage import windows_of

VOICE = render_audio(Scene(seed=0))
T = np.arange(3 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
STEADY = {
    "silence": 0 * T,
    "dither": np.random.default_rng(0).integers(-1, 2, len(T)),
    "hiss": np.random.default_rng(0).normal(0, 300, len(T)),
    "tone": 8000 * np.sin(2 * np.pi * 440 * T),
    "hum": sum(3000 / n * np.sin(2 * np.pi * 50 * n * T) for n in range(1, 30)),
    "tremolo": 8000 * np.sin(2 * np.pi * 440 * T) * np.sin(2 * np.pi * 2 * T),
}


def ffmpeg(*arguments, data=b""):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *map(str, arguments)]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def decoded(source, data=b""):
    return np.frombuffer(ffmpeg("-i", source, "-ac", 1, "-ar", SAMPLE_RATE_HZ, "-f", "s16le", "-", data=data), np.int16)


def reencoded(audio, bitrate):
    raw = ("-f", "s16le", "-ar", SAMPLE_RATE_HZ, "-i", "-")
    return decoded(
        "-", ffmpeg(*raw, "-ar", 44100, "-b:a", bitrate, "-f", "adts", "-", data=audio.astype("<i2").tobytes())
    )


def same(one, other, shift_seconds=0.0):
    return AudioMatcher(windows_of(one)).matches(windows_of(other, shift_seconds))


@pytest.mark.parametrize("shift_seconds", [0, 0.003, 0.07, 0.14, 0.21, 1.277])
def test_a_quieter_reencoded_copy_matches_at_any_shift(shift_seconds):
    assert same(VOICE, reencoded(VOICE * -0.2, "64k"), shift_seconds)


def test_other_words_do_not_match():
    assert not any(same(VOICE, render_audio(Scene(seed=seed))) for seed in range(1, 9))
    assert not same(*np.split(render_audio(Scene(seconds=8)), 2))


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_or_periodic_sound_does_not_match_even_itself(name):
    for audio in (STEADY[name], reencoded(STEADY[name], "64k")):
        assert not same(audio, audio)
        assert not same(audio, audio, 0.1)


def test_no_stored_sound_matches_nothing():
    assert not same(VOICE[:0], VOICE)


def test_real_speech_matches_its_copy_and_not_the_same_voice_later(shared):
    for name in ("closeup_1.mp4", "frontal_720p.mp4", "grid_bbaf2n.mpg"):
        first, second = np.array_split(decoded(shared / "data/video" / name), 2)
        assert same(first, reencoded(first * 0.3, "24k"), 0.123)
        assert not same(first, second)
