"""The shape of a chunk, and the records that hold its media and its labels."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Box, Face, Floats

FRAME_RATE_HZ = 25
SAMPLE_RATE_HZ = 16_000
FRAME_SAMPLES = SAMPLE_RATE_HZ // FRAME_RATE_HZ
FBANK_STEPS_PER_FRAME = 8
FBANK_FILTERS = 40
JPEG_QUALITY = 92
ROUNDING_SECONDS = 1e-3  # Matroska's clock ticks in milliseconds

# img2pose's deviations: the paper's "normalized label space".
POSE_SCALE = np.array([0.2353, 0.5395, 0.1767, 0.1320, 0.1358, 0.3663])


@dataclass(frozen=True)
class ChunkShape:
    """The length and size of a corpus's chunks, and what counts as a move of the head. The defaults are the paper's."""

    frames: int = 7
    crop_px: int = 256
    stability: Literal["pose", "rotation"] = "pose"

    @property
    def middle_frame(self) -> int:
        """The index of the frame that is the training target."""
        return self.frames // 2

    @property
    def seconds(self) -> float:
        """How long a chunk lasts."""
        return self.frames / FRAME_RATE_HZ

    @property
    def samples(self) -> int:
        """How many samples of audio a chunk has."""
        return self.frames * FRAME_SAMPLES

    @property
    def fbank_shape(self) -> tuple[int, int]:
        """The steps and filters of a chunk's filterbank."""
        return self.frames * FBANK_STEPS_PER_FRAME - 1, FBANK_FILTERS

    def start_seconds(self, window: int) -> float:
        """Return the time in the whole video at which this window starts."""
        return window * self.frames / FRAME_RATE_HZ

    def windows_within(self, start_seconds: float, end_seconds: float) -> range:
        """Return the indices of the windows that lie wholly inside this stretch of the whole video."""
        first = math.ceil((start_seconds - ROUNDING_SECONDS) / self.seconds)
        return range(first, max(first, math.floor((end_seconds + ROUNDING_SECONDS) / self.seconds)))

    def pose_std(self, head_pose: Floats) -> float:
        """Measure how much the head moves during a chunk.

        It is the root mean square of the scaled pose's standard deviation across frames, over all six axes or over
        the three of rotation.
        """
        variances = (np.asarray(head_pose, float) / POSE_SCALE).var(axis=0)
        return float(np.sqrt(variances[: 3 if self.stability == "rotation" else 6].mean()))


PAPER_SHAPE = ChunkShape()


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
