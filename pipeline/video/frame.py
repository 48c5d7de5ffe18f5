"""A decoded frame, seen upright and with square pixels. Only the part that is asked for becomes RGB."""

import functools
import math
from dataclasses import dataclass
from typing import Any, cast

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from numpy.typing import NDArray

from avgaze.labelers.faces import Box, Floats, Image

_PLANAR_8_BIT = {f"yuv{kind}{layout}p" for kind in ("", "j") for layout in (420, 422, 444)}
_FULL_RANGE = 2
# The weights of red and blue in luma, by ffmpeg's number for the colour space.
_BT601 = (0.299, 0.114)
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_THUMBNAIL_PX = 32

Plane = NDArray[Any]  # of uint8, which OpenCV's stubs do not promise


@dataclass(frozen=True)
class Orientation:
    """How a stream's stored pixels are stretched, turned and flipped for display."""

    matrix: tuple[float, ...]  # stored (x, y) to displayed (x, y), row by row

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> "Orientation":
        """Read the orientation from a frame's display matrix and the stream's pixel aspect ratio."""
        turn = np.eye(2)
        if stated := frame.side_data.get(SideDataType.DISPLAYMATRIX):
            columns = np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
            if np.linalg.det(columns):
                turn = columns / np.linalg.norm(columns, axis=0)
        return cls(tuple((turn @ np.diag([pixel_aspect, 1])).ravel().tolist()))


@functools.lru_cache(maxsize=8)
def _layout(orientation: Orientation, width: int, height: int) -> tuple[list[list[float]], tuple[float, float]]:
    """The 2 × 3 map from displayed to stored coordinates, and the displayed size."""
    matrix = np.reshape(orientation.matrix, (2, 2))
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ matrix.T
    inverse = np.linalg.inv(matrix)
    return np.c_[inverse, inverse @ corners.min(0)].tolist(), tuple(np.ptp(corners, axis=0).tolist())


@functools.cache
def _yuv_to_rgb(colour_space: int, full_range: bool) -> Floats:
    red, blue = _LUMA_WEIGHTS.get(colour_space, _BT601)
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
    if not full_range:
        matrix *= [255 / 219, 255 / 224, 255 / 224]
    return np.c_[matrix, -matrix @ [0 if full_range else 16, 128, 128]].astype(np.float32)


class Frame:
    """A decoded frame and its time, from which upright RGB or grey views are cut on demand."""

    def __init__(self, frame: av.VideoFrame, orientation: Orientation, seconds: float) -> None:
        self.seconds = seconds
        self._frame = frame
        self._to_stored, self.size_px = _layout(orientation, frame.width, frame.height)

    @functools.cached_property
    def _yuv(self) -> tuple[list[Plane], int, bool]:
        """The three planes, their colour space, and whether they use the full range."""
        frame = self._frame
        full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
        if frame.format.is_rgb or frame.format.has_palette:
            luma, v, u = cv2.split(cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2YCrCb))
            return [luma, u, v], 0, True
        if frame.format.name not in _PLANAR_8_BIT:
            kept = frame.color_range
            frame = frame.reformat(format="yuv420p", src_color_range=kept, dst_color_range=kept, threads=1)
        planes: list[Plane] = [
            np.ndarray((p.height, p.width), np.uint8, cast(bytes, p), strides=(p.line_size, 1)) for p in frame.planes
        ]
        return planes, self._frame.colorspace, full_range

    def view(self, box_px: Box, width: int, height: int) -> Image:
        """Cut this box from the displayed frame, in RGB at the given size. It is black outside the frame."""
        planes, colour_space, full_range = self._yuv
        channels = [self._plane_view(index, box_px, width, height) for index in range(len(planes))]
        return cast(Image, cv2.transform(cv2.merge(channels), _yuv_to_rgb(colour_space, full_range)))

    def grey_view(self, box_px: Box, side: int) -> Plane:
        """Cut this box from the displayed frame, as a grey square of `side` pixels."""
        return self._plane_view(0, box_px, side, side)

    def _plane_view(self, index: int, box_px: Box, width: int, height: int) -> Plane:
        planes, _, full_range = self._yuv
        x0, y0, x1, y1 = box_px
        to_plane = []
        for (a, b, c), full, own in zip(self._to_stored, planes[0].shape[::-1], planes[index].shape[::-1], strict=True):
            thinning = round(full / own)
            to_plane += [
                value / thinning for value in (a * (x1 - x0) / width, b * (y1 - y0) / height, a * x0 + b * y0 + c)
            ]
        return _resample(planes[index], to_plane, width, height, 128 if index else 0 if full_range else 16)

    def whole(self, max_side_px: int) -> tuple[Image, float]:
        """Return the whole frame in RGB, shrunk if need be, and how many source pixels each of its own spans."""
        scale = max(1.0, max(self.size_px) / max_side_px)
        width, height = (max(1, round(side / scale)) for side in self.size_px)
        return self.view((0, 0, width * scale, height * scale), width, height), scale

    @functools.cached_property
    def thumbnail(self) -> Plane:
        """A small grey copy for finding cuts, as stored: its orientation does not matter."""
        # Sampling a few points a cell is as good here as averaging them all, and far cheaper.
        sampled = cv2.resize(self._yuv[0][0], (4 * _THUMBNAIL_PX,) * 2, interpolation=cv2.INTER_NEAREST)
        return cv2.resize(sampled, (_THUMBNAIL_PX,) * 2, interpolation=cv2.INTER_AREA)


def _resample(plane: Plane, to_plane: list[float], width: int, height: int, black: int) -> Plane:
    a, b, x, c, d, y = to_plane
    # Interpolation alone would alias when shrinking, so average whole blocks of pixels first.
    across, down = (max(1, int(step + 0.5)) for step in (math.hypot(a, b), math.hypot(c, d)))
    if across > 1 or down > 1:
        left, right = _span(x, a * width, b * height, across, plane.shape[1])
        top, bottom = _span(y, c * width, d * height, down, plane.shape[0])
        if right <= left or bottom <= top:
            return np.full((height, width), black, np.uint8)
        size = (right - left) // across, (bottom - top) // down
        plane = cv2.resize(plane[top:bottom, left:right], size, interpolation=cv2.INTER_AREA)
        a, b, x, c, d, y = a / across, b / across, (x - left) / across, c / down, d / down, (y - top) / down
    # OpenCV counts from the centre of the first pixel, and we from its corner.
    matrix = np.array([[a, b, x + (a + b - 1) / 2], [c, d, y + (c + d - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane, matrix, (width, height), flags=flags, borderValue=(black,))


def _span(origin: float, along_x: float, along_y: float, block: int, size: int) -> tuple[int, int]:
    """The whole blocks of one axis of a plane that a view touches."""
    low = max(0, math.floor(origin + min(along_x, 0) + min(along_y, 0)) - block)
    high = min(size, math.ceil(origin + max(along_x, 0) + max(along_y, 0)) + 2 * block)
    return low, low + (high - low) // block * block
