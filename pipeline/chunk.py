"""What a chunk is: its fixed sizes, and its two halves as records."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Box, Face, Floats

FRAMES = 7
TARGET_FRAME = 3
FRAME_RATE_HZ = 25
CHUNK_SECONDS = FRAMES / FRAME_RATE_HZ
SAMPLE_RATE_HZ = 16_000
CHUNK_SAMPLES = FRAMES * SAMPLE_RATE_HZ // FRAME_RATE_HZ
FBANK_SHAPE = (55, 40)
CROP_PX = 256
JPEG_QUALITY = 92

# img2pose's deviations: the paper's "normalized label space".
POSE_SCALE = np.array([0.2353, 0.5395, 0.1767, 0.1320, 0.1358, 0.3663])


@dataclass(frozen=True)
class Chunk:
    """What is cut from the video. Re-labelling never changes it."""

    chunk_id: str
    video_id: str
    source: str
    start_seconds: float
    crop_box: Box
    padded_share: float
    jpegs: tuple[bytes, ...]
    audio: NDArray[np.int16]
    av_score: float


@dataclass(frozen=True)
class Labels:
    """What the labelers make of a chunk's JPEGs."""

    faces: list[Face]
    head_pose: Floats
    gaze: Floats
    gaze_measured: NDArray[np.bool_]
    confidence: float


def pose_std(head_pose: Floats) -> float:
    """The root mean square, over the six axes, of the scaled pose's deviation across frames."""
    return float(np.sqrt((np.asarray(head_pose, float) / POSE_SCALE).var(axis=0).mean()))
