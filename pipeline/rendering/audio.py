"""The audio of a scene: vowels as loud as the mouth is open, over the hiss of a room."""

import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.rendering.scene import Scene

_PEAK = 12_000
_HISS = 40


def render_audio(scene: Scene) -> NDArray[np.int16]:
    """Synthesise the scene's voice, in mono at 16 kHz."""
    random = np.random.default_rng([scene.seed, 3])
    t = np.arange(round(scene.seconds * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ

    def wander(low: float, high: float, every_seconds: float) -> NDArray[np.float32]:
        knots = np.arange(0, scene.seconds + every_seconds, every_seconds)
        return np.interp(t, knots, random.uniform(low, high, len(knots))).astype(np.float32)

    pitch_hz = random.uniform(150, 220) * wander(0.85, 1.15, 0.4)
    phase = (2 * np.pi * (np.cumsum(pitch_hz, dtype=float) / SAMPLE_RATE_HZ % 1)).astype(np.float32)
    formants_hz = wander(350, 850, 0.25), wander(1000, 2300, 0.25), wander(2500, 3100, 0.5)
    voice, power = np.zeros((2, len(t)), np.float32)
    for harmonic in range(1, 21):
        gain = sum(1 / (1 + ((harmonic * pitch_hz - hz) / 130) ** 2) for hz in formants_hz) / harmonic**0.5
        voice += gain * np.sin(harmonic * phase)
        power += gain**2
    loud = voice / np.sqrt(power) * scene.mouth_opening(t) * _PEAK / 2
    return (loud + random.normal(0, _HISS, len(t))).round().astype(np.int16)
