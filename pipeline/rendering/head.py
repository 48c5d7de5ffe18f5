"""A portrait as a head: eyes and jaw that move, on a surface that turns."""

from functools import cache, lru_cache

import cv2
import numpy as np

from avgaze.labelers.faces import Floats, Image
from avgaze.pipeline.rendering.portraits import CENTRE_TEXELS, TEXELS_PER_FACE, TEXTURE_TEXELS, load_portrait
from avgaze.pipeline.rendering.scene import PortraitName

REACH_FACES = 1.7  # no part of the head is seen farther than this from the face's centre
JAW_DROP_FACES = 0.11
EYEBALL_RADIUS_FACES = 0.1

_RAYS = 80  # across the head; the surface is smooth enough to interpolate between them
_DEPTHS_FACES = np.linspace(-0.3, 0.9, 21, dtype=np.float32)
_MOUTH_RGB = (48, 14, 18)


def posed_texture(name: PortraitName, eyes_deg: tuple[float, float], mouth_opening: float) -> Image:
    """Return the frontal portrait with its eyes turned and its jaw dropped."""
    texture = _with_eyes(name, eyes_deg).copy()
    lips = load_portrait(name).lip_line_texels
    (left, _), (middle, _), (right, _) = lips
    top = int(lips[:, 1].min()) - 2
    x = np.arange(TEXTURE_TEXELS[0], dtype=np.float32)
    y = np.arange(top, TEXTURE_TEXELS[1], dtype=np.float32)[:, None]
    line = np.polyval(np.polyfit(lips[:, 0], lips[:, 1], 2), x.clip(left, right))
    drop = mouth_opening * JAW_DROP_FACES * TEXELS_PER_FACE
    gap = drop * np.clip(1 - ((x - middle) / (right - left) * 2) ** 2, 0, 1) ** 0.7
    jaw = drop * np.exp(-(((x - middle) / (0.5 * TEXELS_PER_FACE)) ** 2))
    # Just under the lips the skin moves with the gap; lower down, with the whole jaw.
    below = np.clip((y - line) / (0.3 * TEXELS_PER_FACE), 0, 1)
    source_y = np.where(y > line, np.maximum(y - gap - (jaw - gap) * below, line), y).astype(np.float32)
    moved = cv2.remap(texture, np.tile(x, (len(y), 1)), source_y, cv2.INTER_LINEAR)
    inside = (np.clip(np.minimum(y - line, line + gap - y) / 1.5, 0, 1)).astype(np.float32)
    texture[top:] = cv2.blendLinear(np.full_like(moved, (*_MOUTH_RGB, 255)), moved, inside, 1 - inside)
    return texture


def texels_seen(rotation: Floats) -> Floats:
    """Return the texel behind each cell of a square of ± REACH_FACES, for a head turned by this matrix."""
    # The rays are parallel, as from a distant camera, so the pose is the same wherever the face is in the frame.
    cells = ((np.arange(_RAYS, dtype=np.float32) + 0.5) / _RAYS * 2 - 1) * REACH_FACES
    across, down, along = rotation.astype(np.float32)
    on_screen = cells[None, :, None] * across + cells[:, None, None] * down
    slope = along[:2] / along[2] * TEXELS_PER_FACE
    start = on_screen[..., :2] * TEXELS_PER_FACE - on_screen[..., 2:] * slope + CENTRE_TEXELS.astype(np.float32)
    x, y = (start[..., axis].reshape(1, -1) + _DEPTHS_FACES[:, None] * slope[axis] for axis in (0, 1))
    clearance = cv2.remap(_surface(), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) - _DEPTHS_FACES[:, None]
    hit, ray = (clearance < 0).argmax(0), np.arange(_RAYS * _RAYS)
    before, after = clearance[hit - 1, ray], clearance[hit, ray]
    depth = _DEPTHS_FACES[hit] + after / (before - after) * (_DEPTHS_FACES[1] - _DEPTHS_FACES[0])
    return start + depth.reshape(_RAYS, _RAYS, 1) * slope


@cache
def _surface() -> Floats:
    """How far behind the face's centre each texel lies, in faces."""
    x = (np.arange(TEXTURE_TEXELS[0]) - CENTRE_TEXELS[0]) / TEXELS_PER_FACE
    y = (np.arange(TEXTURE_TEXELS[1])[:, None] - CENTRE_TEXELS[1]) / TEXELS_PER_FACE
    levels = [-1.5, -1.0, -0.6, -0.3, 0.1, 0.35, 0.65, 0.85, 1.05]  # from the crown to below the chin
    midline = np.interp(y, levels, [0.55, 0.2, 0.04, 0.0, 0.02, -0.03, 0.04, 0.15, 0.3])
    half_width = np.interp(y, levels, [0.7, 0.8, 0.72, 0.66, 0.64, 0.6, 0.52, 0.5, 0.5])
    depth = midline + (0.66 - midline) * np.clip(np.abs(x) / half_width, 0, 1) ** 2.6
    nose = np.interp(y, [-0.25, 0.1, 0.21], [0, 0.19, 0]) * np.exp(-((x / 0.11) ** 2))
    sockets = 0.06 * np.exp(-(((np.abs(x) - 0.23) / 0.15) ** 2) - ((y + 0.17) / 0.1) ** 2)
    return cv2.GaussianBlur((depth - nose + sockets).astype(np.float32), (0, 0), 3)


@lru_cache(8)
def _with_eyes(name: PortraitName, eyes_deg: tuple[float, float]) -> Image:
    portrait = load_portrait(name)
    texels = np.dstack(np.meshgrid(*map(np.arange, TEXTURE_TEXELS)))
    shift = -np.sin(np.radians(eyes_deg[::-1])) * EYEBALL_RADIUS_FACES * TEXELS_PER_FACE
    source = texels.astype(float)
    for iris in portrait.irises_texels:
        # The iris moves whole, and the white between it and the corners takes up the slack.
        distance = np.linalg.norm((texels - iris - shift / 2) / TEXELS_PER_FACE / [0.11, 0.075], axis=2, keepdims=True)
        source -= shift * np.clip(2 * (1 - distance), 0, 1)
    x, y = cv2.split(source.astype(np.float32))
    return cv2.remap(portrait.texture, x, y, cv2.INTER_CUBIC).astype(np.uint8)
