"""What the iris network and the pixels say of each eye.

Positions are in eye widths: towards the nose, and down the face. So the two eyes read as each other's mirror image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.embedded.network import Network
from avgaze.labelers.faces import EYE_CORNERS, NOSE_BRIDGE, Face, Floats, Image
from avgaze.labelers.patches import cut_patch, patch_to_image

MIN_SHARPNESS = 0.25  # of fine over coarse detail; below this, an eye is a smudge
_MIN_BRIGHTEST = 56  # grey level; below this, too few are left to keep gaze within 2° of what good light gives
# What lies just below the eye, over the cheek: in brightness, and in red minus blue.
_MIN_SHADE = 0.28
_MIN_REDNESS = 0.4

_PATCH_PX = 64
_EYE_PX = _PATCH_PX / 2.65  # the network's makers cut 2.3 eye widths; a little more gives better gaze
_EYE_WIDTH = 0.31  # of the distance between the outer corners, which is steadier than one eye's own width
_MEAN_LEVEL = 140
_CORNERS, _LOWER_LID, _UPPER_LID = [0, 8], [3, 4, 5], [11, 12, 13]
_OUTLINE = [*range(9), *range(15, 8, -1)]
_WHITE_FROM_IRIS_PX = 7
_AROUND_EYE = np.s_[..., 23:41, 18:46]
_BELOW_EYE = np.s_[..., 38:44:2, 20:45:4, :]
_CHEEKS, _NOSE = [75, 76], [28, 29, 30]  # of the mesh's kept vertices


@dataclass(frozen=True)
class Eyes:
    """Measurements of faces × 2 eyes, the one at the image's left first. All zero for an eye that was not read."""

    # Positions, × 2, from midway between the corners.
    iris: Floats
    upper_lid: Floats
    lower_lid: Floats
    dark: Floats  # the centre of the dark pixels between the lids, which follows the iris further than the network does
    light: Floats  # the same for the light pixels, which are the white
    # Positions, × 2, from where the mesh has the eye.
    corners: Floats
    bridge: Floats  # of the nose, from midway between the eyes
    opening: Floats
    contrast: Floats  # of the iris against the white beside it, up to 1
    sharpness: Floats  # fine over coarse detail


def read_eyes(
    network: Network, crops: Sequence[Image], meshes: Sequence[Face], visible: Floats
) -> tuple[Eyes, NDArray[np.bool_]]:
    """Measure the eyes that are `visible`, which is faces × 2 weights, and tell which faces' eyes are legible.

    Eyes that are blurred, dim or behind dark glasses are not. The pixels alone show that, so no network runs on them.
    """
    patches, bridges, cheeks = [], [], []
    for face, eye in np.argwhere(wanted := visible > 0).tolist():
        crop, mesh = crops[face], meshes[face]
        corners = mesh.points_px[EYE_CORNERS].astype(float)
        width_px = max(_EYE_WIDTH * math.dist(corners[0], corners[3]), 1)
        x, y, _ = corners[2 * eye : 2 * eye + 2].mean(0).tolist()
        to_image = patch_to_image(x, y, width_px * _PATCH_PX / _EYE_PX, mesh.roll_rad, _PATCH_PX, mirror=eye == 1)
        patches.append(cut_patch(crop, to_image, _PATCH_PX))
        bridges.append((mesh.points_px[NOSE_BRIDGE] - corners.mean(0))[:2] @ to_image[:, :2] * _EYE_PX / width_px**2)
        cheeks.append(_cheek_colour(crop, mesh, eye))
    colour = np.array(patches, np.uint8).reshape(-1, _PATCH_PX, _PATCH_PX, 3)
    grey = np.array([cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY) for patch in patches], np.float32).reshape(
        colour.shape[:3]
    )
    smooth = _blurred(grey, 1)
    sharp, soft, coarse = grey[_AROUND_EYE], smooth[_AROUND_EYE], _blurred(grey, 3)[_AROUND_EYE]
    sharpness = (sharp - soft).std((1, 2)) / ((soft - coarse).std((1, 2)) + 1e-3)
    shade, redness = _against_cheek(colour[_BELOW_EYE].reshape(len(colour), 21, 3), np.reshape(cheeks, (-1, 3)))
    measures = _by_eye(np.column_stack([sharpness, soft.max((1, 2)), shade, redness]), wanted)
    means = np.einsum("fe,fem->fm", visible, measures) / visible.sum(1, keepdims=True).clip(1)
    legible = np.all(means >= [MIN_SHARPNESS, _MIN_BRIGHTEST, _MIN_SHADE, _MIN_REDNESS], axis=1)

    read = wanted & legible[:, None]
    kept = read[wanted]
    outlines, irises = network.run(map(well_exposed, colour[kept]))
    outline, iris = outlines.reshape(-1, 71, 3)[..., :2], irises.reshape(-1, 5, 3)[..., :2].mean(1)
    between, lower, upper = (outline[:, part].mean(1) for part in (_CORNERS, _LOWER_LID, _UPPER_LID))
    dark, light = _dark_and_light_centres(grey[kept], outline[:, _OUTLINE])
    positions = {"iris": iris, "upper_lid": upper, "lower_lid": lower, "dark": dark, "light": light}
    values = {name: (position - between) / _EYE_PX for name, position in positions.items()} | {
        "corners": (between - _PATCH_PX / 2) / _EYE_PX,
        "bridge": np.reshape(bridges, (-1, 2))[kept],
        "opening": np.linalg.norm(lower - upper, axis=1) / _EYE_PX,
        "contrast": _contrast(smooth[kept], iris[:, 0], iris[:, 1] / 2 + (lower + upper)[:, 1] / 4),
        "sharpness": sharpness[kept],
    }
    return Eyes(**{name: _by_eye(value, read) for name, value in values.items()}), legible


def _by_eye(values: Floats, chosen: NDArray[np.bool_]) -> Floats:
    """Spread the values of the chosen eyes over faces × 2 eyes, with 0 for the others."""
    spread = np.zeros(chosen.shape + values.shape[1:])
    spread[chosen] = values
    return spread


def well_exposed(patch: Image) -> Image:
    """Scale a patch to one mean brightness, because the networks take a darker eye for one that looks lower."""
    middle = cv2.cvtColor(patch[len(patch) // 4 : -len(patch) // 4], cv2.COLOR_RGB2GRAY)
    return cv2.convertScaleAbs(patch, alpha=_MEAN_LEVEL / max(cv2.mean(middle)[0], 1)).astype(np.uint8, copy=False)


def _blurred(grey: Floats, sigma_px: int) -> Floats:
    # One tall image takes one call. What is measured lies too far inside a patch to see its neighbours.
    tall = grey.reshape(-1, _PATCH_PX)
    blurred = cv2.GaussianBlur(tall, (6 * sigma_px + 1,) * 2, sigma_px) if len(grey) else tall
    return blurred.astype(np.float32, copy=False).reshape(grey.shape)


def _dark_and_light_centres(grey: Floats, outlines: Floats) -> Floats:
    """2 × eyes × (x, y). A pixel between the lids counts e times more for each standard deviation from their mean."""
    inside = np.zeros(grey.shape, np.uint8)
    for mask, outline in zip(inside, np.round((outlines - 0.5) * 16).astype(np.int32, order="C"), strict=True):
        cv2.fillPoly(mask, [outline], 1, shift=4)
    eye, row, column = np.unravel_index(np.flatnonzero(inside.view(bool)), grey.shape)
    pixels = np.bincount(eye, minlength=len(grey))

    def mean(values: Floats) -> Floats:
        return np.bincount(eye, values, len(grey)) / pixels.clip(1)

    levels = grey[eye, row, column]
    levels = levels - mean(levels)[eye]
    light = np.exp(levels / (np.sqrt(mean(levels**2)) + 0.01)[eye])
    centres = [np.c_[mean(w * column), mean(w * row)] / mean(w)[:, None].clip(1e-9) + 0.5 for w in (1 / light, light)]
    return np.where(pixels[:, None] > 0, centres, outlines.mean(1))


def _contrast(grey: Floats, x: Floats, y: Floats) -> Floats:
    """A hand or hair leaves no dark disc with something lighter beside it."""
    columns = (x[:, None] + [0, -_WHITE_FROM_IRIS_PX, _WHITE_FROM_IRIS_PX]).astype(int).clip(0, _PATCH_PX - 1)
    rows = (y[:, None] + [0, 1, 1]).astype(int).clip(9, _PATCH_PX - 10)
    samples = grey[np.arange(len(grey))[:, None], rows, columns]
    iris, white = samples[:, 0], samples[:, 1:].max(1)
    return (white - iris) / (white + iris + 20)  # the constant keeps noise in the dark from counting


def _cheek_colour(crop: Image, mesh: Face, eye: int) -> Floats:
    """The median colour along the nose, and from one cheek halfway to it."""
    cheek, nose = mesh.points_px[_CHEEKS[eye], :2], mesh.points_px[_NOSE, :2]
    places = np.concatenate([nose, cheek + np.arange(4)[:, None] / 6 * (nose[-1] - cheek)]).astype(int)
    samples = crop[places[:, 1].clip(0, crop.shape[0] - 1), places[:, 0].clip(0, crop.shape[1] - 1)]
    return np.sort(samples, 0)[len(samples) // 2].astype(float)


def _against_cheek(below_rgb: Image, cheek: Floats) -> tuple[Floats, Floats]:
    """A lens reaches below the eye, and what it reflects is seldom both as bright and as red as skin."""
    below = below_rgb.astype(float)
    shade = np.sort(below.mean(2))[:, below.shape[1] // 4] / (cheek.mean(1) + 5)
    red, cheek_red = np.median(below[..., 0] - below[..., 2], axis=1), cheek[:, 0] - cheek[:, 2]
    return shade, np.where(cheek_red > 10, (red + 5) / (abs(cheek_red) + 5), 1)
