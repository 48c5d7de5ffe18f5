"""Cutting a box from a frame's planes, in two steps: taking its samples, and resampling them to the size wanted."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from avgaze.labelers.faces import Box, Floats, Image
from avgaze.pipeline.video.colour import Colours, Plane, to_rgb

Affine = tuple[float, float, float, float, float, float]  # a 2 × 3 matrix, row by row
Size = tuple[int, int]  # width and height


class PlaneCut(NamedTuple):
    """How to get one view from one plane. All frames of a stream share it."""

    rows: slice
    columns: slice
    halved_sizes: list[Size]  # interpolation alone would alias when shrinking, so the samples are first halved to these
    to_samples: Floats  # 2 × 3, from the view's pixels to the halved samples
    size: Size

    def take(self, plane: Plane) -> Plane:
        """Return the samples that the view needs. They may share the plane's memory."""
        samples = plane[self.rows, self.columns]
        for size in self.halved_sizes:
            samples = cv2.resize(samples, size)  # at this ratio it gives the area filter's means, in half the time
        return samples

    def resample(self, samples: Plane, black: int) -> Plane:
        """Make the view from what `take` returned. It is black outside the plane."""
        if not samples.size:
            return np.full(self.size[::-1], black, samples.dtype)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(samples, self.to_samples, self.size, flags=flags, borderValue=(black,))


@dataclass(frozen=True)
class Cutout:
    """The samples of Y, U and V that one view needs. Taking them costs a fifth of making the view and its JPEG."""

    cuts: tuple[PlaneCut, ...]
    samples: list[Plane]
    colours: Colours

    @property
    def size_bytes(self) -> int:
        return sum(samples.nbytes for samples in self.samples)

    def detached(self) -> "Cutout":
        """Return a copy that does not keep the whole frame in memory."""
        return Cutout(self.cuts, [one if one.base is None else one.copy() for one in self.samples], self.colours)

    def to_image(self) -> Image:
        """Make the view, in RGB."""
        channels = list(map(PlaneCut.resample, self.cuts, self.samples, self.colours.black))
        return to_rgb(cv2.merge(channels), self.colours)


@functools.lru_cache(maxsize=32)
def plane_cut(
    to_stored: Affine, luma_shape: tuple[int, int], shape: tuple[int, int], box_px: Box, size: Size, most_step: float
) -> PlaneCut:
    """Plan the view of a displayed box, given the map from displayed to stored pixels and the planes' shapes.

    The samples are halved until the view steps over at most `most_step` of them from one pixel to the next.
    """
    (x0, y0, x1, y1), (width, height) = box_px, size
    spans, halvings, matrix = [], [], []
    for axis, (a, b, c) in enumerate((to_stored[:3], to_stored[3:])):
        length = shape[1 - axis]
        thinning = round(luma_shape[1 - axis] / length)
        along_x, along_y, origin = (value / thinning for value in (a * (x1 - x0), b * (y1 - y0), a * x0 + b * y0 + c))
        step = math.hypot(along_x / width, along_y / height)
        halvings.append(math.ceil(math.log2(step / most_step)) if step > most_step else 0)
        block = 1 << halvings[-1]
        spans.append(span := _whole_blocks(origin, along_x, along_y, block, length))
        a, b = along_x / width / block, along_y / height / block
        # OpenCV counts from the centre of the first pixel, and we from its corner.
        matrix.append([a, b, (origin - span.start) / block + (a + b - 1) / 2])
    (columns, rows), (across, down) = spans, halvings
    levels = range(1, max(halvings) + 1) if columns and rows else ()
    sizes = [(len(columns) >> min(level, across), len(rows) >> min(level, down)) for level in levels]
    return PlaneCut(slice(rows.start, rows.stop), slice(columns.start, columns.stop), sizes, np.array(matrix), size)


def _whole_blocks(origin: float, along_x: float, along_y: float, block: int, length: int) -> range:
    """The whole blocks of one axis of a plane that a view touches."""
    low = max(0, math.floor(origin + min(along_x, 0) + min(along_y, 0)) - block)
    high = min(length, math.ceil(origin + max(along_x, 0) + max(along_y, 0)) + 2 * block)
    return range(low, low + max(high - low, 0) // block * block)
