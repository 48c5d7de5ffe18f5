"""Cutting a square patch, turned and scaled, from an image."""

import math

import cv2
import numpy as np

from avgaze.labelers.faces import Floats, Image

MAX_BILINEAR_STEP = 1.5  # source pixels to a patch pixel; past this, bilinear sampling skips detail and aliases


def patch_to_image(
    x_px: float, y_px: float, side_px: float, roll_rad: float, size: int, mirror: bool = False
) -> Floats:
    """The 2 × 3 map from a patch of `size` pixels to the square with this centre, side and roll in the image."""
    c, s = math.cos(roll_rad) * side_px / size, math.sin(roll_rad) * side_px / size
    xx, yx = (-c, -s) if mirror else (c, s)
    return np.array([[xx, -s, x_px - (xx - s) * size / 2], [yx, c, y_px - (yx + c) * size / 2]])


def cut_patch(image: Image, to_image: Floats, size: int) -> Image:
    """The patch that `to_image` describes, black past the image's edge."""
    (xx, xy, x), (yx, yy, y) = to_image.tolist()
    step = math.hypot(xx, yx)
    if step > MAX_BILINEAR_STEP:
        xs = [x + size * offset for offset in (0, xx, xy, xx + xy)]
        ys = [y + size * offset for offset in (0, yx, yy, yx + yy)]
        left, top = max(int(min(xs) - 2 * step), 0), max(int(min(ys) - 2 * step), 0)
        image = image[top : max(int(max(ys) + 3 * step), 0), left : max(int(max(xs) + 3 * step), 0)]
        x, y = x - left, y - top
        while step > MAX_BILINEAR_STEP and min(image.shape[:2]) >= 2:
            image = _halve(image)
            xx, xy, x, yx, yy, y, step = (value / 2 for value in (xx, xy, x, yx, yy, y, step))
        if not image.size:
            return np.zeros((size, size, 3), np.uint8)
    # OpenCV counts from pixel centres.
    matrix = np.array([[xx, xy, x + (xx + xy - 1) / 2], [yx, yy, y + (yx + yy - 1) / 2]])
    patch = cv2.warpAffine(image, matrix, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return patch.astype(np.uint8, copy=False)


def _halve(image: Image) -> Image:
    """Average 2 × 2 blocks, which is many times faster than OpenCV's area filter at other ratios."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    half = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return half.astype(np.uint8, copy=False)
