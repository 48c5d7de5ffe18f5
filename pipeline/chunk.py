"""The fixed sizes of a chunk, and the records that hold its media and its labels."""

import math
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
    """The face crops and audio that are cut from one window of a video. A relabel never changes them."""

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
    """The landmarks, head pose, gaze and confidence that the labelers find in a chunk's JPEGs."""

    faces: list[Face]
    head_pose: Floats
    gaze: Floats
    gaze_measured: NDArray[np.bool_]
    confidence: float  # of the middle frame's head pose
    gaze_confidence: float = math.nan  # of its gaze; NaN in rows that were labelled without one


def pose_std(head_pose: Floats) -> float:
    """Measure how much the head moves during a chunk.

    It is the root mean square, over the six axes, of the scaled pose's standard deviation across frames.
    """
    return float(np.sqrt((np.asarray(head_pose, float) / POSE_SCALE).var(axis=0).mean()))
