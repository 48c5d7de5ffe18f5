"""A decoded frame, seen as a player shows it. Only the part that is asked for becomes RGB."""

import functools
import re
from dataclasses import dataclass
from typing import cast

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type as SideDataType

from avgaze.labelers.faces import Box, Image
from avgaze.labelers.patches import MAX_BILINEAR_STEP
from avgaze.pipeline.video.colour import Colours, Plane, to_grey
from avgaze.pipeline.video.cutouts import Affine, Cutout, PlaneCut, plane_cut

_PLANAR_YUV = re.compile(r"yuv[ja]?4(?:20|22|44)p(?:(\d+)le)?")
_THUMBNAIL_PX = 32
_MAX_GREY_STEP = 1.75  # motion is measured in grey views, and blur harms that more than a little aliasing


@dataclass(frozen=True)
class Orientation:
    """How a stream's stored pixels are stretched, turned and flipped for display."""

    turn: tuple[float, ...]  # square stored (x, y) to displayed (x, y), row by row
    pixel_aspect: float

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> "Orientation":
        """Read the turn from a frame's display matrix."""
        turn = np.eye(2)
        if stated := frame.side_data.get(SideDataType.DISPLAYMATRIX):
            columns = np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
            if np.linalg.det(columns):
                turn = columns / np.linalg.norm(columns, axis=0)
        return cls(tuple(turn.ravel().tolist()), pixel_aspect)


@functools.lru_cache(maxsize=8)
def _layout(orientation: Orientation, width: int, height: int) -> tuple[Affine, tuple[float, float]]:
    """The 2 × 3 map from displayed to stored coordinates, and the displayed size."""
    matrix = np.reshape(orientation.turn, (2, 2)) @ np.diag([orientation.pixel_aspect, 1])
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ matrix.T
    inverse = np.linalg.inv(matrix)
    return tuple(np.c_[inverse, inverse @ corners.min(0)].ravel().tolist()), tuple(np.ptp(corners, axis=0).tolist())


class Frame:
    """A decoded frame and its time, from which upright RGB or grey views are cut on demand."""

    def __init__(self, frame: av.VideoFrame, orientation: Orientation, seconds: float) -> None:
        self.seconds = seconds
        self._frame = frame
        self._to_stored, self.size_px = _layout(orientation, frame.width, frame.height)

    @functools.cached_property
    def _yuv(self) -> tuple[list[Plane], Colours]:
        """The three planes, and what their samples mean."""
        frame = self._frame
        planar = _PLANAR_YUV.fullmatch(frame.format.name)
        colours = Colours.of(frame, int(planar[1] or 8) if planar else 8)
        if frame.format.is_rgb or frame.format.has_palette:
            luma, v, u = cv2.split(cv2.cvtColor(frame.to_ndarray(format="rgb24", threads=1), cv2.COLOR_RGB2YCrCb))
            planes: list[Plane] = [luma, u, v]
        else:
            if not planar:
                # 4:2:0 would mix the colours of two fields.
                layout, kept = "yuv422p" if frame.interlaced_frame else "yuv420p", frame.color_range
                frame = frame.reformat(format=layout, src_color_range=kept, dst_color_range=kept, threads=1)
            sample = np.dtype(np.uint8 if colours.bits == 8 else np.uint16)
            planes = [
                np.ndarray((p.height, p.width), sample, cast(bytes, p), strides=(p.line_size, sample.itemsize))
                for p in frame.planes[:3]
            ]
        if self._frame.interlaced_frame:
            planes = [_deinterlace(plane) for plane in planes]
        return planes, colours

    def view(self, box_px: Box, width: int, height: int) -> Image:
        """Cut this box from the displayed frame, in RGB at the given size. It is black outside the frame."""
        return self.cutout(box_px, width, height).to_image()

    def cutout(self, box_px: Box, width: int, height: int) -> Cutout:
        """Take the samples for such a view, which can then be made later or never."""
        planes, colours = self._yuv
        size, luma = (width, height), planes[0]
        cuts = tuple(plane_cut(self._to_stored, luma.shape, p.shape, box_px, size, MAX_BILINEAR_STEP) for p in planes)
        return Cutout(cuts, list(map(PlaneCut.take, cuts, planes)), colours)

    def grey_view(self, box_px: Box, side: int) -> Plane:
        """Cut this box from the displayed frame, as a grey square of `side` pixels."""
        (luma, _, _), colours = self._yuv
        cut = plane_cut(self._to_stored, luma.shape, luma.shape, box_px, (side, side), _MAX_GREY_STEP)
        return to_grey(cut.resample(cut.take(luma), colours.black[0]), colours)

    def whole(self, max_side_px: int) -> tuple[Image, float]:
        """Return the whole frame in RGB, shrunk if need be, and how many source pixels each of its own spans."""
        scale = max(1.0, max(self.size_px) / max_side_px)
        width, height = (max(1, round(side / scale)) for side in self.size_px)
        return self.view((0, 0, width * scale, height * scale), width, height), scale

    @functools.cached_property
    def thumbnail(self) -> Plane:
        """A small grey copy for finding cuts, as stored: its orientation does not matter."""
        # Sampling a few points a cell is as good here as averaging them all, and far cheaper.
        sampled = cv2.resize(self._yuv[0][0], (2 * _THUMBNAIL_PX,) * 2)
        return cv2.resize(to_grey(sampled, self._yuv[1]), (_THUMBNAIL_PX,) * 2)


def _deinterlace(plane: Plane) -> Plane:
    """Keep the top field, and hold each line of the other between its two neighbours.

    That removes the comb from what moves, and keeps most of the detail of what does not.
    """
    whole = plane.copy()  # the decoder still predicts from the original
    above, own, below = plane[:-2:2], whole[1:-1:2], plane[2::2]
    np.minimum(np.maximum(own, np.minimum(above, below)), np.maximum(above, below), out=own)
    return whole
