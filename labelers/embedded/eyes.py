"""What the iris network and the pixels say of each eye.

Positions are in eye widths, along the face's own right and down as they appear in the image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.embedded.network import Network
from avgaze.labelers.faces import EYE_CORNERS, Floats, Image
from avgaze.labelers.patches import cut_patch, patch_to_image

_PATCH_PX = 64
_EYE_PX = _PATCH_PX / 2.3  # the network expects a patch of 2.3 eye widths
_EYE_WIDTH = 0.31  # of the distance between the outer corners, which is steadier than one eye's own width
_CORNERS, _LOWER_LID, _UPPER_LID = [0, 8], [3, 4, 5], [11, 12, 13]
_WHITE_FROM_IRIS_PX = 8

_MIN_SHARPNESS = 0.215  # fine over coarse detail around the eye; below this, an eye is a smudge


@dataclass(frozen=True)
class Eyes:
    """Measurements of faces × 2 eyes, the one at the image's left first. All zero for an eye that was not read."""

    iris: Floats  # × 2, from midway between the corners
    lids: Floats  # × 2, the middle of the opening, from the same place
    corners: Floats  # × 2, that place, from where the mesh has it
    opening: Floats
    contrast: Floats  # of the iris against the white beside it, up to 1


def read_eyes(
    network: Network, crops: Sequence[Image], points_px: Floats, rolls_rad: Floats, wanted: NDArray[np.bool_]
) -> Eyes:
    """Measure the wanted eyes of the faces that are sharp enough."""
    corners = points_px[:, EYE_CORNERS]
    centres = corners.reshape(-1, 2, 2, 3).mean(2).tolist()
    sides = (np.linalg.norm(corners[:, 3] - corners[:, 0], axis=1) * _EYE_WIDTH * _PATCH_PX / _EYE_PX).tolist()
    patches = np.zeros((len(crops), 2, _PATCH_PX, _PATCH_PX, 3), np.uint8)
    for face, eye in np.argwhere(wanted).tolist():
        x, y, _ = centres[face][eye]
        if math.isfinite(x + y + sides[face]):
            to_image = patch_to_image(x, y, sides[face], rolls_rad[face], _PATCH_PX, mirror=eye == 1)
            patches[face, eye] = cut_patch(crops[face], to_image, _PATCH_PX)
    smooth, sharpness = _smooth_and_sharpness(patches)
    read = wanted & (sharpness >= _MIN_SHARPNESS)[:, None]

    outlines, irises = network.run(patches[read])
    outline, iris = outlines.reshape(-1, 71, 3)[..., :2], irises.reshape(-1, 5, 3)[..., :2].mean(1)
    between, lower, upper = (outline[:, part].mean(1) for part in (_CORNERS, _LOWER_LID, _UPPER_LID))
    lids = (lower + upper) / 2
    unmirror = np.array([[1, 1], [-1, 1]])[read.nonzero()[1]] / _EYE_PX

    def by_eye(values: Floats) -> Floats:
        spread = np.zeros(read.shape + values.shape[1:])
        spread[read] = values
        return spread

    return Eyes(
        iris=by_eye((iris - between) * unmirror),
        lids=by_eye((lids - between) * unmirror),
        corners=by_eye((between - _PATCH_PX / 2) * unmirror),
        opening=by_eye(np.linalg.norm(lower - upper, axis=1) / _EYE_PX),
        contrast=by_eye(_contrast(smooth[read], iris[:, 0], (iris[:, 1] + lids[:, 1]) / 2)),
    )


def _smooth_and_sharpness(patches: NDArray[np.uint8]) -> tuple[NDArray[np.float32], Floats]:
    """The patches in grey without their noise, and for each face the ratio of fine to coarse detail."""
    # One tall image takes one call. The window that is measured is too far inside a patch to see its neighbours.
    grey = cv2.cvtColor(patches.reshape(-1, _PATCH_PX, 3), cv2.COLOR_RGB2GRAY).astype(np.float32)
    smooth = cv2.GaussianBlur(grey, (7, 7), 1)
    coarse = cv2.GaussianBlur(smooth, (19, 19), 3)
    fine_detail, coarse_detail = (
        detail.reshape(-1, 2, _PATCH_PX, _PATCH_PX)[..., 22:42, 16:48].std((2, 3)).sum(1)
        for detail in (grey - smooth, smooth - coarse)
    )
    return smooth.astype(np.float32, copy=False).reshape(patches.shape[:4]), fine_detail / (coarse_detail + 1e-3)


def _contrast(grey: NDArray[np.float32], x: Floats, y: Floats) -> Floats:
    """A hand, hair or dark glasses leave no dark disc with something lighter beside it."""
    columns = (x[:, None] + [0, -_WHITE_FROM_IRIS_PX, _WHITE_FROM_IRIS_PX]).astype(int).clip(0, _PATCH_PX - 1)
    rows = (y[:, None] + [0, 1, 1]).astype(int).clip(0, _PATCH_PX - 1)
    samples = grey[np.arange(len(grey))[:, None], rows, columns]
    iris, white = samples[:, 0], samples[:, 1:].max(1)
    return (white - iris) / (white + iris + 20)  # the constant keeps noise in the dark from counting
