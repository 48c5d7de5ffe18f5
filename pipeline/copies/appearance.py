"""How alike two stored crops are.

Crops are cut by the face, so two copies line up whatever their size and framing. They are compared by the directions
in which brightness changes, which survive a change of colour, gamma or contrast, and only where neither is blacked out.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.pipeline.chunk import CROP_PX

REVISION = 1  # raise it when `thumbnail_of` changes, so that cached thumbnails are made again
THUMBNAIL_PX = 24
SUMMARY_SIZE = 72
LEAST_SIMILARITY = 0.92
LEAST_SUMMARY_SIMILARITY = 0.8

Thumbnails = NDArray[np.uint8]  # … × 24 × 24 of brightness; 0 is outside the picture

_DECODED_PX = CROP_PX // 4
_BLACK = 10  # padding and letterbox bars are no brighter, even after compression
_FACE = (slice(None), slice(6, 18), slice(6, 17))  # of the gradients: brow to chin, which the tightest crop still shows
_KNEE = 0.3  # of the face's mean gradient; stronger edges count alike, so that no caption outweighs a face
_FULL_DETAIL = 260.0  # the gradients' energy in a crop with detail all over
_WORTH_ALIGNING = (0.6, 0.98)
_ALIGNMENT_STEPS = 2


def thumbnail_of(jpeg: bytes) -> Thumbnails:
    grey = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_4) if jpeg else None
    if grey is None or grey.shape != (_DECODED_PX, _DECODED_PX):
        raise ValueError("not a JPEG crop")
    down, across = _inside(grey.max(axis=1)), _inside(grey.max(axis=0))
    rows, columns = _blur(_DECODED_PX, THUMBNAIL_PX, 0.4) * down, _blur(_DECODED_PX, THUMBNAIL_PX, 0.4) * across
    seen = np.outer(rows.sum(axis=1), columns.sum(axis=1))
    brightness = rows @ grey @ columns.T / (seen + 1e-6)
    return (brightness.round().clip(1, 255) * (seen > 0.6)).astype(np.uint8)


def summaries_of(thumbnails: Thumbnails) -> NDArray[np.int8]:
    """Short vectors of the face alone, by which to choose the pairs to compare."""
    gradients = _gradients(thumbnails.astype(np.float32), thumbnails > 0)[:, *_FACE]
    height, width = gradients.shape[2:]
    cells = (_blur(height, 6, 0.4) @ gradients @ _blur(width, 6, 0.4).T).reshape(-1, SUMMARY_SIZE)
    return (cells * 127).round().astype(np.int8)


def summary_similarities(one: NDArray[np.int8], other: NDArray[np.int8]) -> Floats:
    """The cosine of each pair of summaries."""
    a, b = one.astype(np.float32), other.astype(np.float32)
    return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1)


def similarities(one: Thumbnails, other: Thumbnails) -> Floats:
    """For each pair, 1 if the two are the same picture and less the more they differ, once they are aligned."""
    pairs = np.stack([one, other]).astype(np.float32)
    seen = (one > 0) & (other > 0)
    a, b = _gradients(pairs[0], seen), _gradients(pairs[1], seen)
    best = _similarity(a, b)
    unsure = (best > _WORTH_ALIGNING[0]) & (best < _WORTH_ALIGNING[1])
    if unsure.any():
        pairs, a, b = pairs[:, unsure], a[unsure], b[unsure]
        motion = np.zeros((len(a), 3), np.float32)
        for _ in range(_ALIGNMENT_STEPS):
            motion += _alignment_step(a, b)
            # Each goes half of the way, so that both are blurred alike and the order of the two does not matter.
            (first, first_seen), (second, second_seen) = _moved(pairs[0], motion / 2), _moved(pairs[1], -motion / 2)
            a, b = _gradients(first, first_seen & second_seen), _gradients(second, first_seen & second_seen)
            best[unsure] = np.maximum(best[unsure], _similarity(a, b))
    return best


def _inside(brightest: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which lines of a crop lie between its black borders, without the two that a border cuts through."""
    inside = np.zeros(len(brightest), bool)
    if len(lit := np.flatnonzero(brightest > _BLACK)):
        inside[lit[0] + (lit[0] > 0) : lit[-1] + (lit[-1] == len(brightest) - 1)] = True
    return inside


@cache
def _blur(size: int, cells: int, deviation_cells: float) -> Floats:
    """The matrix that shrinks a line to so many cells."""
    offsets = (np.arange(size) + 0.5) * cells / size - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-0.5 * (offsets / deviation_cells) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _gradients(frames: Floats, seen: NDArray[np.bool_]) -> Floats:
    """Pictures × (across, down) × height × width, each gradient shorter than 1, and 0 where it is not seen."""
    falling, rising = frames[:, 1:, 1:] - frames[:, :-1, :-1], frames[:, :-1, 1:] - frames[:, 1:, :-1]
    gradients = np.stack([falling + rising, falling - rising], axis=1)
    gradients *= (seen[:, 1:, 1:] & seen[:, :-1, :-1])[:, None]
    lengths = np.sqrt(gradients[:, 0] ** 2 + gradients[:, 1] ** 2)
    knee = _KNEE * lengths[_FACE].sum(axis=2).sum(axis=1) / lengths[_FACE][:1].size + 1
    return gradients / (lengths + knee[:, None, None])[:, None]


def _similarity(a: Floats, b: Floats) -> Floats:
    """The cosine, lowered where there is little to compare: two silhouettes agree more easily than two faces."""
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    detail = np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1)) + 1e-3
    return 1 - (1 - (a * b).sum(axis=1) / detail) * np.maximum(_FULL_DETAIL / detail, 1)


def _alignment_step(a: Floats, b: Floats) -> Floats:
    """The shift across, the shift down and the growth that bring `a` nearer to `b`: one step of Gauss–Newton."""
    x = _from_centre(a.shape[-1])
    down, across = np.gradient((a + b) / 2, axis=(2, 3))
    jacobian = np.stack([across, down, across * x + down * x[:, None]], axis=1).reshape(len(a), 3, -1)
    normal = jacobian @ jacobian.swapaxes(1, 2) + np.eye(3, dtype=np.float32) * 0.01
    return np.linalg.solve(normal, jacobian @ (b - a).reshape(len(a), -1, 1))[..., 0]


def _moved(thumbnails: Floats, motion: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The thumbnails shifted and scaled, and where they are still seen."""
    x = _from_centre(THUMBNAIL_PX)
    across, down = (
        np.maximum(1 - np.abs((x * (1 + motion[:, 2:]) + motion[:, axis, None])[..., None] - x), 0) for axis in (0, 1)
    )
    seen = down @ (thumbnails > 0).astype(np.float32) @ across.swapaxes(1, 2)
    return down @ thumbnails @ across.swapaxes(1, 2) / (seen + 1e-6), seen > 0.7


def _from_centre(size: int) -> Floats:
    return np.arange(size, dtype=np.float32) - (size - 1) / 2
