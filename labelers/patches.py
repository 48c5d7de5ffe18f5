"""Cutting a square patch, turned and scaled, from an image."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats, Image

MAX_BILINEAR_STEP = 1.5  # source pixels to a patch pixel; past this, bilinear sampling skips detail and aliases

_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def patch_to_image(
    x_px: float, y_px: float, side_px: float, roll_rad: float, size: int, mirror: bool = False
) -> Floats:
    """The 2 × 3 map from a patch of `size` pixels to the square with this centre, side and roll in the image."""
    c, s = math.cos(roll_rad) * side_px / size, math.sin(roll_rad) * side_px / size
    xx, yx = (-c, -s) if mirror else (c, s)
    return np.array([[xx, -s, x_px - (xx - s) * size / 2], [yx, c, y_px - (yx + c) * size / 2]])


def cut_patch(image: Image, to_image: Floats, size: int) -> Image:
    """The patch that `to_image` describes, black past the image's edge."""
    samples, to_samples = _samples_under(image, to_image, size)
    return cv2.warpAffine(samples, to_samples, (size, size), flags=_WARP).astype(np.uint8, copy=False)


def cut_patch_into(patch: NDArray[np.float32], image: Image, to_image: Floats, black: float) -> None:
    """Fill a network's input with such a patch, in which white is 1. OpenCV turns floats faster than bytes."""
    samples, to_samples = _samples_under(image, to_image, len(patch))
    cv2.warpAffine(to_levels(samples, black), to_samples, patch.shape[:2], patch, _WARP, borderValue=(black,) * 3)


def to_levels(image: Image, black: float) -> NDArray[np.float32]:
    """Scale an image to floats from `black` to 1."""
    levels = cv2.addWeighted(image, (1 - black) / 255, image, 0, black, dtype=cv2.CV_32F)
    return levels.astype(np.float32, copy=False)


def _samples_under(image: Image, to_image: Floats, size: int) -> tuple[Image, Floats]:
    """The part of the image that a patch covers, halved until it will not alias, and OpenCV's map from the patch."""
    (xx, xy, x), (yx, yy, y) = to_image.tolist()
    step = math.hypot(xx, yx)
    centre_x, centre_y = x + (xx + xy) * size / 2, y + (yx + yy) * size / 2
    half, margin = (abs(xx) + abs(xy)) * size / 2, max(step, 1)
    left, top = max(int(centre_x - half - 2 * margin), 0), max(int(centre_y - half - 2 * margin), 0)
    image = image[top : max(int(centre_y + half + 3 * margin), 0), left : max(int(centre_x + half + 3 * margin), 0)]
    x, y = x - left, y - top
    while step > MAX_BILINEAR_STEP and min(image.shape[:2]) >= 2:
        image = _halve(image)
        xx, xy, x, yx, yy, y, step = (value / 2 for value in (xx, xy, x, yx, yy, y, step))
    # OpenCV counts from pixel centres.
    matrix = np.array([[xx, xy, x + (xx + xy - 1) / 2], [yx, yy, y + (yx + yy - 1) / 2]])
    return image if image.size else np.zeros((1, 1, 3), np.uint8), matrix


def _halve(image: Image) -> Image:
    """Average 2 × 2 blocks, which is many times faster than OpenCV's area filter at other ratios."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    half = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return half.astype(np.uint8, copy=False)
