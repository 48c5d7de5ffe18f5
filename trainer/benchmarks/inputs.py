"""Puts a benchmark's images and audio in the form of a chunk's: the same square, size, JPEG and filterbank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Box, Image, Region
from avgaze.labelers.refining import search
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import SAMPLE_RATE_HZ, ChunkShape
from avgaze.pipeline.crops import crop_image, encode_jpeg
from avgaze.pipeline.filterbank import log_filterbank
from avgaze.pipeline.stills.images import UnusableStillError, read_image
from avgaze.trainer.benchmarks.samples import Sample

_MIN_FACE_SHARE = 1 / 16  # of the picture's longer side


@dataclass(frozen=True)
class Framing:
    """Where to crop a sample, in widths of its image, since Gaze360's frames of one head differ in size."""

    box_widths: Box
    on_face: bool


def find_framings(
    labelers: Labelers, samples: Sequence[Sample], advance: Callable[[int], None] = lambda _: None
) -> list[Framing]:
    """Find each sample's crop. One with no face, such as a head from behind, gets the set's median crop."""
    boxes = []
    for sample in samples:
        boxes.append(_face_crop(labelers, sample))
        advance(1)
    if not any(boxes):
        raise UserError(f"No face was found in {samples[0].frames[0]}, nor in any other picture of its set.")
    usual = tuple(np.median([box for box in boxes if box], axis=0).tolist())
    return [Framing(box or usual, box is not None) for box in boxes]


def _face_crop(labelers: Labelers, sample: Sample) -> Box | None:
    image = _read_frame(sample.frames[len(sample.frames) // 2])
    height, width = image.shape[:2]
    if sample.face_box:
        regions = [Region(sample.face_box)]
    else:
        [detected] = labelers.detector.detect([image], max(width, height) * _MIN_FACE_SHARE)
        # The detector misses a face that fills the picture, so that is tried last.
        regions = [*sorted(detected, key=lambda region: -region.size_px), Region((0, 0, width, height))]
    for region in regions:
        if (face := search(labelers.landmarks, [image], [region])[0]).found or sample.face_box:
            x0, y0, x1, y1 = (edge / width for edge in face.crop_box_px())
            return x0, y0, x1, y1
    return None


def read_crops(frames: Sequence[Path], framing: Framing, crop_px: int) -> list[bytes]:
    """Read and crop a sample's frames, and return them as a chunk's JPEGs."""
    crops = []
    for image in map(_read_frame, frames):
        x0, y0, x1, y1 = (edge * image.shape[1] for edge in framing.box_widths)
        crops.append(encode_jpeg(crop_image(image, (x0, y0, x1, y1), crop_px)))
    return crops


def read_fbank(path: Path, shape: ChunkShape) -> NDArray[np.float32]:
    """Return the filterbank of a chunk's length from the middle of a WAV file."""
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE_HZ, threads=1)
    try:
        with path.open("rb") as file, av.open(file, "r", format="wav") as container:
            frames = [*container.decode(audio=0), None]
        parts = [part.to_ndarray()[0] for frame in frames for part in resampler.resample(frame)]
    except av.FFmpegError as error:
        raise UserError(f"{path} is not a WAV file that can be read.") from error
    if (spare := sum(map(len, parts)) - shape.samples) < 0:
        raise UserError(f"{path} is shorter than a chunk's {1000 * shape.seconds:.0f} ms.")
    return log_filterbank(np.concatenate(parts)[spare // 2 :][: shape.samples])


def _read_frame(path: Path) -> Image:
    try:
        return read_image(path)
    except UnusableStillError as error:
        raise UserError(f"{path}: {error}") from None
