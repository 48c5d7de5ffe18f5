"""Cutting the square face crop from an image, and converting it to and from JPEG."""

from collections.abc import Sequence

import cv2
import numpy as np
import simplejpeg

from avgaze.labelers.faces import Box, Image
from avgaze.labelers.patches import cut_patch, patch_to_image
from avgaze.pipeline.chunk import JPEG_QUALITY, PAPER_SHAPE

SMALL_PX = 128


def crop_image(image: Image, box: Box, side_px: int = PAPER_SHAPE.crop_px) -> Image:
    """Cut out the square box at this size. Whatever lies past the image's edge is black."""
    x0, y0, x1, y1 = box
    return cut_patch(image, patch_to_image((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, 0.0, side_px), side_px)


def padded_share(box: Box, width: float, height: float) -> float:
    """Return the share of the box that lies outside an image of this size."""
    x0, y0, x1, y1 = box
    inside = max(min(x1, width) - max(x0, 0), 0) * max(min(y1, height) - max(y0, 0), 0)
    return 1 - inside / ((x1 - x0) * (y1 - y0))


def encode_jpeg(image: Image, quality: int = JPEG_QUALITY) -> bytes:
    """Encode an RGB image as JPEG, by default at the quality that a corpus stores."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, colorsubsampling="420", fastdct=False)


def small_jpeg(image: Image) -> bytes:
    """Encode an image in about 3 kB, to show as an example."""
    scale = SMALL_PX / max(image.shape)
    return encode_jpeg(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA).astype(np.uint8), 70)


def decode_jpeg(data: bytes) -> Image:
    """Decode a JPEG to an RGB image. Raises ValueError if that fails."""
    try:
        return simplejpeg.decode_jpeg(data)  # OpenCV gives the same pixels, and takes a third longer
    except ValueError:
        raise ValueError("not a JPEG picture") from None


def middle_picture(jpegs: Sequence[bytes]) -> Image:
    """Decode a chunk's middle frame."""
    return decode_jpeg(jpegs[len(jpegs) // 2])
