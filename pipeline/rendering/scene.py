"""What a rendered clip shows, and the truth about it at any time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from avgaze.labelers.faces import Floats

PortraitName = Literal["astronaut", "hopper"]

# Lengths on the head are in faces: one face is the distance from brow to chin.
NECK_FACES = np.array([0.0, 0.25, 0.55])  # the head turns about this point, seen from the face's centre


class Pose(NamedTuple):
    """The head at one moment. Positive pitch looks up, yaw to the image's left, and roll is clockwise."""

    seconds: float
    pitch_deg: float = 0.0
    yaw_deg: float = 0.0
    roll_deg: float = 0.0


@dataclass(frozen=True)
class Scene:
    """Describes one rendered clip, and gives its true pose, gaze and lip motion at any time."""

    portrait: PortraitName = "hopper"
    seconds: float = 4.0
    size_px: tuple[int, int] = (480, 360)  # width, height
    fps: float = 25
    seed: int = 0  # decides the syllables, the voice, the room and the clothes
    face_at: tuple[float, float] = (0.5, 0.45)  # the frontal face's centre, as shares of the width and height
    face_px: float = 110  # brow to chin
    poses: tuple[Pose, ...] = (Pose(0),)  # in order of time; the head eases from each to the next
    eyes_deg: tuple[float, float] = (0.0, 0.0)  # pitch and yaw of the eyes in the head; convincing to about 20°
    speaks: bool = True

    def head_angles_deg(self, t: float) -> Floats:
        """Return the head's pitch, yaw and roll."""
        poses = np.array(self.poses, float)
        steps = np.arange(len(poses))
        step, share = divmod(np.interp(t, poses[:, 0], steps), 1)
        eased = step + share * share * (3 - 2 * share)
        return np.array([np.interp(eased, steps, angles) for angles in poses[:, 1:].T])

    def head_rotation(self, t: float) -> Rotation:
        """Return the rotation from the head's frame to the camera's: x right, y down, z away."""
        return _rotation(*self.head_angles_deg(t))

    def gaze(self, t: float) -> Floats:
        """Return the gaze as a unit vector from the face outward."""
        return (self.head_rotation(t) * _rotation(*self.eyes_deg, 0)).apply([0, 0, -1])

    def face_centre_px(self, t: float) -> Floats:
        """Return the point midway between the eyes and the base of the nose."""
        swing = NECK_FACES - self.head_rotation(t).apply(NECK_FACES)
        return np.multiply(self.face_at, self.size_px) + swing[:2] * self.face_px

    def mouth_opening(self, t: float | Floats) -> Floats:
        """Return how far the mouth is open, from 0 to 1. The voice's amplitude follows it."""
        if not self.speaks:
            return np.zeros_like(t, float)
        starts, lengths, peaks = self._syllables
        which = np.maximum(np.searchsorted(starts, t, "right") - 1, 0)
        phase = np.clip((t - starts[which]) / lengths[which], 0, 1)
        return peaks[which] * np.sin(np.pi * phase) ** 2

    @cached_property
    def _syllables(self) -> tuple[Floats, Floats, Floats]:
        """Starts, lengths and peaks. They are irregular, so that the sound matches the lips at one lag only."""
        length, peak, pause, rest = np.random.default_rng([self.seed, 0]).random((int(self.seconds * 7) + 2, 4)).T
        lengths = 0.16 + 0.22 * length
        spans = lengths + np.where(pause < 0.2, 0.06 + 0.2 * rest, 0)
        return np.cumsum(spans) - spans, lengths, 0.35 + 0.65 * peak


def _rotation(pitch_deg: float, yaw_deg: float, roll_deg: float) -> Rotation:
    return Rotation.from_euler("XYZ", [-pitch_deg, yaw_deg, roll_deg], degrees=True)
