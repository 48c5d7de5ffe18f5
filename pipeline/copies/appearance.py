"""Measuring how alike two stored face crops are.

Crops are cut by the face, so two copies line up whatever their size and framing. They are compared by the directions
in which brightness changes, which survive a change of colour, gamma or contrast, and only where neither is blacked out.
"""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats

REVISION = 1  # raise it when `thumbnail_of` changes, so that cached thumbnails are made again
THUMBNAIL_PX = 24
SUMMARY_SIZE = 72
LEAST_SIMILARITY = 0.92
LEAST_SUMMARY_SIMILARITY = 0.8

Thumbnails = NDArray[np.uint8]  # … × 24 × 24 of brightness; 0 is outside the frame

_DECODED_PX = 64
_BLACK = 10  # padding and letterbox bars are no brighter, even after compression
_FACE = (slice(None), slice(6, 18), slice(6, 17))  # of the gradients: brow to chin, which the tightest crop still shows
_KNEE = 0.3  # of the face's mean gradient; stronger edges count alike, so that no caption outweighs a face
_FULL_DETAIL = 260.0  # the gradients' energy in a crop with detail all over
_LEAST_TO_ALIGN = 0.6
_ALIGNMENT_STEPS = 2
_AFFINE = np.eye(6, dtype=np.float32).reshape(6, 2, 3)  # motions, as changes to a warp's matrix
_SHIFT_AND_SCALE = np.stack([_AFFINE[2], _AFFINE[5], _AFFINE[0] + _AFFINE[4]])
_LOOSE_FIT_WEIGHT = 1.6
_CAPTION_LINES = 5
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def thumbnail_of(jpeg: bytes) -> Thumbnails:
    """Shrink a JPEG crop to a grey thumbnail, with its black borders set to 0. Raises ValueError if it is no crop."""
    grey = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_4) if jpeg else None
    if grey is None or grey.shape[0] != grey.shape[1]:
        raise ValueError("not a JPEG crop")
    grey = cv2.resize(grey, (_DECODED_PX, _DECODED_PX), interpolation=cv2.INTER_AREA)
    down, across = _inside(grey.max(axis=1)), _inside(grey.max(axis=0))
    rows, columns = _blur(_DECODED_PX, THUMBNAIL_PX, 0.4) * down, _blur(_DECODED_PX, THUMBNAIL_PX, 0.4) * across
    seen = np.outer(rows.sum(axis=1), columns.sum(axis=1))
    brightness = rows @ grey @ columns.T / (seen + 1e-6)
    return (brightness.round().clip(1, 255) * (seen > 0.6)).astype(np.uint8)


def summaries_of(thumbnails: Thumbnails) -> NDArray[np.int8]:
    """Reduce each thumbnail's face to a short vector, which is used to choose the pairs worth comparing."""
    gradients = _gradients(thumbnails.astype(np.float32), thumbnails > 0)[:, *_FACE]
    height, width = gradients.shape[2:]
    cells = (_blur(height, 6, 0.4) @ gradients @ _blur(width, 6, 0.4).T).reshape(-1, SUMMARY_SIZE)
    return (cells * 127).round().astype(np.int8)


def summary_similarities(one: NDArray[np.int8], other: NDArray[np.int8]) -> Floats:
    """Compute the cosine similarity of each pair of summaries."""
    a, b = one.astype(np.float32), other.astype(np.float32)
    return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1)


def similarities(one: Thumbnails, other: Thumbnails) -> Floats:
    """Align each pair of thumbnails and score it: 1 for the same image, and less the more they differ.

    A pair that a shift and a scale do not make alike may be rotated or stretched, and lose the band of a caption.
    Strangers gain from that too, so what then differs counts for more.
    """
    pairs = np.stack([one, other], axis=1)
    seen = (one > 0) & (other > 0)
    a, b = _gradients(one.astype(np.float32), seen), _gradients(other.astype(np.float32), seen)
    best = _similarity(*_sums_by_line(a, b).sum(axis=2))
    rows, warps = np.arange(len(best)), np.zeros((len(best), 2, 3), np.float32)
    for motions, most, weight in ((_SHIFT_AND_SCALE, 0.98, 1.0), (_AFFINE, LEAST_SIMILARITY, _LOOSE_FIT_WEIGHT)):
        unsure = (best[rows] > _LEAST_TO_ALIGN) & (best[rows] < most)
        rows, warps, a, b = rows[unsure], warps[unsure], a[unsure], b[unsure]
        for _ in range(_ALIGNMENT_STEPS if len(rows) else 0):
            warps += _alignment_step(a, b, motions)
            a, b = _warped_gradients(pairs[rows], warps)
            lines = _sums_by_line(a, b)
            found = _similarity(*lines.sum(axis=2))
            if motions is _AFFINE:
                bands = sliding_window_view(lines, _CAPTION_LINES, axis=2).sum(axis=3)
                found = np.maximum(found, _similarity(*(lines.sum(axis=2, keepdims=True) - bands)).max(axis=1))
            best[rows] = np.maximum(best[rows], 1 - (1 - found) * weight)
    return best


def _inside(brightest: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Find which lines of a crop lie between its black borders, without the two that a border cuts through."""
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
    """Thumbnails × (across, down) × height × width, each gradient shorter than 1, and 0 where it is not seen."""
    falling, rising = frames[:, 1:, 1:] - frames[:, :-1, :-1], frames[:, :-1, 1:] - frames[:, 1:, :-1]
    gradients = np.stack([falling + rising, falling - rising], axis=1)
    gradients *= (seen[:, 1:, 1:] & seen[:, :-1, :-1])[:, None]
    lengths = np.sqrt(gradients[:, 0] ** 2 + gradients[:, 1] ** 2)
    knee = _KNEE * lengths[_FACE].sum(axis=2).sum(axis=1) / lengths[_FACE][:1].size + 1
    return gradients / (lengths + knee[:, None, None])[:, None]


def _sums_by_line(a: Floats, b: Floats) -> Floats:
    """The sums of a × b, a² and b², each as pairs × lines."""
    return np.stack([a * b, a * a, b * b]).sum(axis=4).sum(axis=2)


def _similarity(product: Floats, a_energy: Floats, b_energy: Floats) -> Floats:
    """The cosine, lowered where there is little to compare: two silhouettes agree more easily than two faces."""
    detail = np.sqrt(np.abs(a_energy * b_energy)) + 1e-3
    return 1 - (1 - product / detail) * np.maximum(_FULL_DETAIL / detail, 1)


def _alignment_step(a: Floats, b: Floats, motions: Floats) -> Floats:
    """The mix of the motions that brings `a` nearer to `b`: one step of Gauss–Newton."""
    y, x = np.indices(a.shape[2:], np.float32) - (a.shape[2] - 1) / 2
    flows = np.tensordot(motions, np.stack([x, y, np.ones_like(x)]), 1)[:, :, None]
    down, across = np.gradient((a + b)[:, None] / 2, axis=(3, 4))
    jacobian = (across * flows[:, 0] + down * flows[:, 1]).reshape(len(a), len(motions), -1)
    normal = jacobian @ jacobian.swapaxes(1, 2) + np.eye(len(motions), dtype=np.float32) * 0.01
    amounts = np.linalg.solve(normal, jacobian @ (b - a).reshape(len(a), -1, 1))
    return (amounts[..., None] * motions).sum(axis=1)


def _warped_gradients(pairs: Thumbnails, warps: Floats) -> tuple[Floats, Floats]:
    """Warp each pair into alignment and return the gradients of both sides.

    Each side goes half of the way, so that both are blurred alike and their order does not matter.
    """
    about_centre = np.eye(3) - np.outer([1, 1, 0], [0, 0, (THUMBNAIL_PX - 1) / 2])
    layers = np.stack([pairs, pairs > 0], axis=-1, dtype=np.float32)
    for pair, warp in zip(layers, warps @ about_centre, strict=True):
        for side, share in enumerate((0.5, -0.5)):
            matrix = np.eye(2, 3) + share * warp
            pair[side] = cv2.warpAffine(pair[side], matrix, (THUMBNAIL_PX, THUMBNAIL_PX), flags=_WARP_FLAGS)
    frames, seen = layers[..., 0] / (layers[..., 1] + 1e-6), layers[..., 1].min(axis=1) > 0.7
    return _gradients(frames[:, 0], seen), _gradients(frames[:, 1], seen)
