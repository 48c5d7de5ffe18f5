"""The two portraits, cut out and laid upright on a common grid.

Both are works of the US government: NASA's of Eileen Collins, and the Navy's of Grace Hopper. avgaze ships
neither. Hopper's comes with matplotlib, and Collins's with scikit-image, which only the `train` extra installs.
"""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution, distributions

import cv2
import numpy as np

from avgaze.labelers.faces import Floats, Image
from avgaze.pipeline.rendering.scene import PortraitName

TEXELS_PER_FACE = 160
CENTRE_TEXELS = np.array([176, 248])  # of the face
TEXTURE_TEXELS = (352, 416)  # width, height

Point = tuple[float, float]


@dataclass(frozen=True)
class _Photo:
    package: str
    file: str
    irises_px: tuple[Point, Point]
    nose_base_px: Point
    brow_to_chin_px: float
    lip_line_px: tuple[Point, Point, Point]  # corner, middle, corner
    outline_px: str  # x,y pairs round the head


_PHOTOS: dict[PortraitName, _Photo] = {
    "hopper": _Photo(
        "matplotlib",
        "matplotlib/mpl-data/sample_data/grace_hopper.jpg",
        ((222.5, 189.6), (304.2, 187)),
        (265.4, 251.5),
        172.5,
        ((229.3, 281.7), (266.8, 279.5), (303.8, 280)),
        "258,24 282,28 297,37 302,45 325,53 344,68 353,87 365,89 370,110 370,150 366,180 375,192 373,215 364,240 "
        "360,268 356,287 345,298 331,300 322,314 300,328 270,333 240,329 218,318 205,301 196,298 174,288 161,272 "
        "158,256 163,236 157,210 156,192 158,180 152,150 151,115 157,97 175,85 183,66 200,49 218,42 222,32 238,26",
    ),
    "astronaut": _Photo(
        "scikit-image",
        "skimage/data/astronaut.png",
        ((202.6, 100.6), (246.5, 103.3)),
        (224, 132.8),
        87.8,
        ((203.2, 140.2), (223.5, 148.3), (245.4, 141.5)),
        "234,17 248,20 262,27 279,38 291,52 298,70 301,86 297,102 289,117 279,128 274,134 267,136 264,146 259,157 "
        "249,168 236,177 222,179 209,176 197,167 187,155 183,143 182,131 176,128 171,118 163,110 157,101 155,86 "
        "154,70 158,56 170,45 188,38 194,29 208,22 221,19",
    ),
}


@dataclass(frozen=True)
class Portrait:
    """A head's texture, and where its irises and lips lie on it."""

    texture: Image  # RGBA
    irises_texels: Floats
    lip_line_texels: Floats
    skin: Floats  # RGB


def installed_portraits() -> list[PortraitName]:
    """Return the portraits whose packages are installed."""
    return [name for name, photo in _PHOTOS.items() if any(distributions(name=photo.package))]


@cache
def load_portrait(name: PortraitName) -> Portrait:
    """Cut a portrait's head out of its photograph, and lay it upright on the texture's grid."""
    photo = _PHOTOS[name]
    pixels = cv2.imread(str(distribution(photo.package).locate_file(photo.file)))
    assert pixels is not None, f"{photo.package} ships {photo.file}"
    irises = np.array(photo.irises_px)
    across = irises[1] - irises[0]
    cos, sin = across / np.linalg.norm(across) * TEXELS_PER_FACE / photo.brow_to_chin_px
    turn = np.array([[cos, sin], [-sin, cos]])
    shift = CENTRE_TEXELS - turn @ (irises.mean(0) + photo.nose_base_px) / 2

    def to_texels(points_px: Floats) -> Floats:
        return points_px @ turn.T + shift

    # OpenCV counts from the centre of a pixel; the points above count from its corner.
    matrix = np.column_stack([turn, to_texels(np.full(2, 0.5))])
    colour = cv2.cvtColor(cv2.warpAffine(pixels, matrix, TEXTURE_TEXELS, flags=cv2.INTER_CUBIC), cv2.COLOR_BGR2RGB)
    outline = to_texels(np.array([pair.split(",") for pair in photo.outline_px.split()], float))
    alpha = cv2.fillPoly(np.zeros(colour.shape[:2], np.uint8), [outline.round().astype(np.int32)], (255,))
    alpha = cv2.GaussianBlur(cv2.erode(alpha, np.ones((3, 3), np.uint8)), (0, 0), 1.2)
    x, y = CENTRE_TEXELS
    skin = np.median(colour[y : y + 90, x - 60 : x + 60], axis=(0, 1))
    return Portrait(np.dstack([colour, alpha]), to_texels(irises), to_texels(np.array(photo.lip_line_px)), skin)
