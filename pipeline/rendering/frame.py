"""The frames of a scene."""

from functools import lru_cache

import cv2
import numpy as np

from avgaze.labelers.faces import Image
from avgaze.pipeline.rendering.head import REACH_FACES, posed_texture, texels_seen
from avgaze.pipeline.rendering.portraits import TEXELS_PER_FACE, load_portrait
from avgaze.pipeline.rendering.scene import Scene


def render_frame(scene: Scene, t: float) -> Image:
    """Draw the scene at `t` seconds, as H × W × RGB."""
    frame = _room_and_body(scene).copy()
    _draw_head(frame, scene, t)
    return frame


def draw_speaker(frame: Image, scene: Scene, t: float) -> None:
    """Add the scene's person to a frame of the scene's size, for pictures of several people."""
    _draw_body(frame, scene)
    _draw_head(frame, scene, t)


@lru_cache(4)
def _room_and_body(scene: Scene) -> Image:
    random = np.random.default_rng([scene.seed, 1])
    patches = random.uniform(95, 190, 3) + random.normal(0, 22, (4, 6, 1)) + random.normal(0, 7, (4, 6, 3))
    frame = np.empty((*scene.size_px[::-1], 3), np.uint8)
    cv2.resize(patches.clip(0, 255).astype(np.uint8), scene.size_px, frame, interpolation=cv2.INTER_CUBIC)
    _draw_body(frame, scene)
    return frame


def _draw_body(frame: Image, scene: Scene) -> None:
    clothes = np.random.default_rng([scene.seed, 2]).uniform(25, 120, 3)
    skin = load_portrait(scene.portrait).skin
    # Ellipses from back to front, in faces: how far down, half width, half height, colour.
    for down, half_width, half_height, colour in (
        (2.7, 1.55, 1.85, clothes),
        (4.2, 1.6, 3.0, clothes),
        (0.85, 0.46, 0.36, clothes * 0.7),
        (0.45, 0.39, 0.66, skin * 0.78),
    ):
        centre = np.multiply(scene.face_at, scene.size_px) + np.array([0, down * scene.face_px])
        axes = (2 * half_width * scene.face_px, 2 * half_height * scene.face_px)
        cv2.ellipse(frame, (centre.tolist(), axes, 0), colour.tolist(), cv2.FILLED, cv2.LINE_AA)


def _draw_head(frame: Image, scene: Scene, t: float) -> None:
    centre, reach = scene.face_centre_px(t), REACH_FACES * scene.face_px
    x0, y0 = np.clip(centre - reach, 0, scene.size_px).astype(int)
    x1, y1 = np.clip(centre + reach, 0, scene.size_px).astype(int)
    if x0 == x1 or y0 == y1:
        return
    texture = posed_texture(scene.portrait, scene.eyes_deg, float(scene.mouth_opening(t)))
    if (texels_per_px := TEXELS_PER_FACE / scene.face_px) > 1.6:  # or a small face would shimmer
        texture = cv2.GaussianBlur(texture, (0, 0), 0.35 * texels_per_px).astype(np.uint8)

    texels = texels_seen(scene.head_rotation(t).as_matrix())
    cell_px = 2 * reach / len(texels)
    left, top = centre - reach + (cell_px - 1) / 2 - (x0, y0)
    to_px = np.array([[cell_px, 0, left], [0, cell_px, top]])
    seen = cv2.warpAffine(texels, to_px, (x1 - x0, y1 - y0), borderMode=cv2.BORDER_REPLICATE)
    head = cv2.remap(texture, seen, None, cv2.INTER_LINEAR)
    alpha = head[..., 3] * np.float32(1 / 255)
    behind = frame[y0:y1, x0:x1]
    behind[:] = cv2.blendLinear(cv2.cvtColor(head, cv2.COLOR_RGBA2RGB), behind, alpha, 1 - alpha)
