"""Measuring how a head and its mouth move, from pixels, which costs far less than landmarks in every frame."""

import math
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import CHIN, NOSE_BRIDGE, Face, Floats
from avgaze.pipeline.chunk import POSE_SCALE

GREY_CROP_PX = 80
MOUTH_FEATURES = 21  # the first is the lower lip's height

GreyCrops = NDArray[np.uint8]  # frames × GREY_CROP_PX × GREY_CROP_PX

_FACE_PX = GREY_CROP_PX / 2  # from brow to chin
# The points that are followed, each midway between two landmarks.
_POINTS = {
    "nose": (30, 30),
    "left eye": (36, 39),
    "right eye": (42, 45),
    "lower lip": (57, 57),
    "upper lip": (51, 51),
    "below the lip": (57, 8),
    "chin": (8, 8),
    "left corner": (48, 48),
    "right corner": (54, 54),
    "left lower lip": (59, 59),
    "right lower lip": (55, 55),
    "left cheek": (48, 4),
    "right cheek": (54, 12),
}
_FIRSTS, _SECONDS = np.array(list(_POINTS.values())).T
_HEAD, _MIDLINE, _LEFT, _RIGHT = slice(0, 3), slice(3, 7), slice(7, None, 2), slice(8, None, 2)
_FLOW_WINDOW_PX = (16, 9)  # OpenCV takes half as long again for a width that does not fill its vectors
_FLOW_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.02)
_MAX_LIP_STEP = 0.15
_POSE_UNITS_PER_FACE = 1.1
_POSE_VARIANCE_PER_PX = (_POSE_UNITS_PER_FACE / _FACE_PX / POSE_SCALE[3:5]) ** 2

_MOUTH_PX = 24
_DOWN, _ACROSS = ((np.indices((_MOUTH_PX, _MOUTH_PX), np.float32) + 0.5) / _MOUTH_PX - 0.5).reshape(2, -1)
_MOUTH_PLACES = np.stack([_ACROSS, _DOWN])
_WHOLE_MOUTH = np.exp(-0.5 * ((_DOWN / 0.2) ** 2 + (_ACROSS / 0.2) ** 2))
_BETWEEN_LIPS = np.exp(-0.5 * ((_DOWN / 0.14) ** 2 + (_ACROSS / 0.12) ** 2))
_MOMENTS = np.stack([_WHOLE_MOUTH * x for x in (1, _DOWN, _DOWN**2, _ACROSS**2)], 1) / _WHOLE_MOUTH.sum()
_MIDDLE = _BETWEEN_LIPS / _BETWEEN_LIPS.sum()

_INNER_FACE = np.s_[..., 28:64, 27:53]  # eyes, nose and mouth
_INNER_PLACES = np.vstack([np.ones(36 * 26), np.mgrid[-1:1:36j, -1:1:26j].reshape(2, -1)]).astype(np.float32)
_RIDGE = 0.01 * np.eye(8)
_RIGID = 0.05  # of the face's contrast; a photo's deformation is mostly under 0.04, and a talking face's over 0.07
_RIGID_UNDER_GRAIN = 0.08
_MOVING_LIP = 0.04  # face heights; further than flow strays on a photo, so the slower test is spared
_OVERLAY_SHARE = 0.05


class Motion:
    """How one face moves during one window.

    Only what the tracker needs is measured at once. The rest waits until the shot ends, because it takes half as long
    for many windows in a row as it does between a decoder and a network, which empty the CPU's caches.
    """

    def __init__(self, grey_crops: GreyCrops, face: Face, continues: bool) -> None:
        """Follow a face through its grey crops: a window's, after the previous frame's if it `continues`."""
        self._crops = grey_crops if continues else grey_crops[[0, *range(len(grey_crops))]]
        self._continues = continues
        x0, y0, x1, _ = face.crop_box_px()
        self._source_px_per_px = (x1 - x0) / GREY_CROP_PX
        self._landmarks = (face.points_px[:, :2] - (x0, y0)) / self._source_px_per_px - 0.5
        x, y = (self._landmarks[CHIN] - self._landmarks[NOSE_BRIDGE]).tolist()
        self._axes = np.array([[y, x], [-x, y]]) / max(math.hypot(x, y), 1e-6)  # columns: the face's right and down
        self._steps_px = _flow(self._crops, (self._landmarks[_FIRSTS] + self._landmarks[_SECONDS]) / 2)
        from_nose = (self._steps_px - self._steps_px[:, :1]) / _FACE_PX
        self._steps = from_nose.clip(-_MAX_LIP_STEP, _MAX_LIP_STEP) @ self._axes

    @property
    def lip_steps(self) -> Floats:
        """How far the lower lip falls into each frame, in face heights."""
        return self._steps[:, _MIDLINE.start, 1]

    @property
    def head_steps_px(self) -> Floats:
        """Frames × (x, y): how far the head moves into each frame, in the source's pixels."""
        return np.sort(self._steps_px[:, _HEAD], 1)[:, 1] * self._source_px_per_px

    @cached_property
    def rough_pose_std(self) -> float:
        """What the head's shift across the frame alone would make of pose_std."""
        # The steadiest of nose and eyes, so that a blink or a passing hand does not count.
        return math.sqrt((self._steps_px[:, _HEAD].cumsum(0).var(0) @ _POSE_VARIANCE_PER_PX).min() / 6)

    @cached_property
    def mouth_steps(self) -> Floats:
        """Frames × MOUTH_FEATURES: the change of each into that frame. Lengths are in face heights."""
        steps, landmarks, down, nose_px = self._steps, self._landmarks, self._axes[:, 1], self._head_px()[:, 0]
        mouth_px = (landmarks[[48, 54, 51, 57]].mean(0) + landmarks[51]) / 2 + 0.05 * _FACE_PX * down
        mouths = _mouth_patches(self._crops, mouth_px + nose_px - nose_px[len(nose_px) // 2], self._axes)
        return np.column_stack(
            [
                steps[:, _MIDLINE, 1],
                steps[:, _LEFT, 1] + steps[:, _RIGHT, 1],
                steps[:, _RIGHT, 0] - steps[:, _LEFT, 0],
                self._steps_px[:, 0] @ down / _FACE_PX,
                np.diff(_appearance(mouths), axis=0),
            ]
        )

    @cached_property
    def change_levels(self) -> Floats:
        """For each frame, its mean difference from the one before."""
        changes = np.abs(np.diff(self._crops[_INNER_FACE].astype(np.int16), axis=0)).reshape(len(self._steps), -1)
        levels = _without_overlay(changes).mean(1)
        levels[0] = levels[0] if self._continues else np.inf
        return levels

    @cached_property
    def is_rigid(self) -> bool:
        """Whether it changes no more than a photo that is moved or zoomed."""
        lip_rests = bool(np.ptp(self.lip_steps.cumsum()) < _MOVING_LIP)
        return lip_rests and _is_rigid(self._crops, np.sort(self._head_px(), 1)[:, 1])

    def _head_px(self) -> Floats:
        """Crops × nose and eyes × 2: how far each has moved since the first crop."""
        steps_px = self._steps_px[:, _HEAD]
        return np.concatenate([np.zeros_like(steps_px[:1]), steps_px]).cumsum(0)


def _flow(crops: GreyCrops, points_px: Floats) -> Floats:
    """Steps × points × 2. The frames are stacked into one tall image, which takes one call."""
    tops = np.arange(len(crops) - 1)[:, None, None] * [0, GREY_CROP_PX]
    starts = (points_px + tops).astype(np.float32).reshape(-1, 2)
    before, after = (part.reshape(-1, GREY_CROP_PX) for part in (crops[:-1], crops[1:]))
    ends, _, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, starts.copy(), winSize=_FLOW_WINDOW_PX, maxLevel=1, criteria=_FLOW_STOP
    )
    return (ends - starts).reshape(len(crops) - 1, -1, 2)


def _mouth_patches(crops: GreyCrops, centres_px: Floats, axes: Floats) -> Floats:
    """The upright mouth in each frame, with the head's own shift taken out."""
    across, down = (axes * _MOUTH_PX).astype(np.float32) @ _MOUTH_PLACES
    x, y = centres_px.T.astype(np.float32)[..., None]
    tops = np.arange(len(crops), dtype=np.float32)[:, None] * GREY_CROP_PX
    columns, rows = (x + across).clip(0, GREY_CROP_PX - 1), (y + down).clip(0, GREY_CROP_PX - 1) + tops
    tall = crops.reshape(-1, GREY_CROP_PX).astype(np.float32)
    return np.asarray(cv2.remap(tall, columns, rows, cv2.INTER_LINEAR), np.float32)


def _appearance(mouths: Floats) -> Floats:
    """What flow misses: the dark of an open mouth, the light of teeth, and where the lips' edges lie."""
    level = mouths / (mouths.mean(1, keepdims=True) + 4)
    upright, sideways = (
        np.abs(slope).reshape(level.shape)
        for slope in np.gradient(level.reshape(-1, _MOUTH_PX, _MOUTH_PX), axis=(1, 2))
    )
    dark, edges = np.maximum(0.85 - level, 0) @ _MOMENTS, upright**2 @ _MOMENTS
    edge_down, edge_down_squared, edge_across_squared = (edges[:, 1:] / (edges[:, :1] + 1e-5)).T
    return np.column_stack(
        [
            *(values @ _MIDDLE for values in (level, np.maximum(level - 1, 0), upright, sideways)),
            dark[:, 0],
            dark[:, 1] / (dark[:, 0] + 0.003),
            np.sqrt(edges[:, 0]),
            edge_down,
            np.sqrt(np.maximum(edge_down_squared - edge_down**2, 0)),
            np.sqrt(edge_across_squared),
        ]
    )


def _is_rigid(crops: GreyCrops, head_px: Floats) -> bool:
    def between(a: int, b: int) -> float:
        return _deformation(crops[a], crops[b], head_px[b] - head_px[a])

    last = len(crops) - 1
    if (most := between(0, last)) >= _RIGID_UNDER_GRAIN:
        return False
    # The ends alone would miss a mouth that opens and shuts again.
    most = max(most, between(0, (last + 1) // 2), between((last + 1) // 4, last - 1))
    # Grain differs as much between neighbouring frames as between any two.
    return most < _RIGID or most < min(_RIGID_UNDER_GRAIN, 1.3 * between(1, 2), 1.3 * between(last - 1, last))


def _deformation(first: NDArray[np.uint8], last: NDArray[np.uint8], shift_px: Floats) -> float:
    """What is left of the difference after the best affine map and change of brightness."""
    before, after = _inner_face(first, shift_px / 2), _inner_face(last, -shift_px / 2)
    mean, change = (before + after) / 2, (after - before)[1:-1, 1:-1].ravel()
    down, across = (mean[2:, 1:-1] - mean[:-2, 1:-1]).ravel() / 2, (mean[1:-1, 2:] - mean[1:-1, :-2]).ravel() / 2
    level = mean[1:-1, 1:-1].ravel()
    basis = np.concatenate(
        [across * _INNER_PLACES, down * _INNER_PLACES, [level / 100], _INNER_PLACES[:1]], dtype=float
    )
    explained = np.linalg.solve(basis @ basis.T + _RIDGE, basis @ change) @ basis
    return float(np.sqrt(_without_overlay((change - explained) ** 2).mean()) / (level.std() + 2))


def _inner_face(crop: NDArray[np.uint8], shift_px: Floats) -> Floats:
    """The inner face and one more pixel on each side, shifted and blurred."""
    _, rows, columns = _INNER_FACE
    x, y = (columns.start + columns.stop - 1) / 2 - shift_px[0], (rows.start + rows.stop - 1) / 2 - shift_px[1]
    size = columns.stop - columns.start + 8, rows.stop - rows.start + 8
    shifted = cv2.getRectSubPix(crop, size, (x, y), patchType=cv2.CV_32F)
    return np.asarray(cv2.GaussianBlur(shifted, (7, 7), 1), np.float32)[3:-3, 3:-3]


def _without_overlay(changes: NDArray) -> NDArray:
    """Leave out the few pixels that change most, which may be a pointer or a spinner on a frozen picture."""
    kept = int(changes.shape[-1] * (1 - _OVERLAY_SHARE))
    return np.partition(changes, kept)[..., :kept]
