"""The scenes of `avgaze demo`."""

import numpy as np

from avgaze.pipeline.rendering.portraits import installed_portraits
from avgaze.pipeline.rendering.scene import PortraitName, Pose, Scene

_SECONDS = 4.0
_FORMATS = (((480, 360), 25), ((640, 360), 30), ((360, 480), 24))


def demo_scenes() -> list[Scene]:
    """Return twelve speakers, each of whom drifts slowly, turns quickly once, and drifts again.

    They take turns among the portraits that are installed: two with scikit-image, and one without.
    """
    portraits = installed_portraits()
    return [_scene(seed, portraits[seed % len(portraits)]) for seed in range(12)]


def _scene(seed: int, portrait: PortraitName) -> Scene:
    random = np.random.default_rng([seed, 4])
    turn_seconds = random.uniform(1.3, 2.4)
    first, second = random.uniform([-13, 4, -8], [13, 28, 8], (2, 3)) * [1, random.choice([-1, 1]), 1]
    second[1] *= -1
    drifts = random.uniform([-4, -4, -2], [4, 4, 2], (2, 3))
    angles = np.array([first + drifts[0], first, second, second + drifts[1]]).round(1).tolist()
    times = (0, turn_seconds, turn_seconds + 0.45, _SECONDS)
    size_px, fps = _FORMATS[seed % len(_FORMATS)]
    return Scene(
        portrait=portrait,
        seconds=_SECONDS,
        size_px=size_px,
        fps=fps,
        seed=seed,
        face_at=(random.uniform(0.4, 0.6), random.uniform(0.44, 0.52)),
        face_px=random.uniform(85, 130),
        poses=tuple(Pose(t, *pose) for t, pose in zip(times, angles, strict=True)),
        eyes_deg=(random.uniform(-5, 5), random.uniform(-16, 16)),
    )
