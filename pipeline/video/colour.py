"""Converting a video's YUV samples to the 8-bit BT.709 RGB that a player shows on an SDR screen."""

import functools
from dataclasses import dataclass
from typing import Any, cast

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats, Image

# Matrices, primaries and transfers go by their numbers in ITU-T H.273, as in ffmpeg.
_UNSPECIFIED, _BT709, _BT601, _BT2020 = 2, 1, 6, 9
_PQ, _HLG = 16, 18
_FULL_RANGE = 2

# The weights of red and blue in luma, by matrix.
_LUMA_WEIGHTS = {
    _BT709: (0.2126, 0.0722),
    **dict.fromkeys((4, 5, _BT601), (0.299, 0.114)),
    7: (0.212, 0.087),
    **dict.fromkeys((_BT2020, 10), (0.2627, 0.0593)),
}
# The chromaticities of red, green and blue. Players leave the primaries of SD alone, and so do we.
_BT709_GAMUT = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06))
_WIDE_GAMUTS = {
    _BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    **dict.fromkeys((11, 12), ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))),  # P3
}
_WHITE = (0.3127, 0.329)

_GAMMA = 2.4  # of an SDR screen, by BT.1886
_SDR_WHITE_NITS = 203  # by BT.2408
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2
_KNEE = 0.6  # light above this share of SDR white is compressed
_LEVELS = 4096  # in the table that gives a signal's light

Plane = NDArray[Any]  # of uint8 or uint16, which OpenCV's stubs do not promise


@dataclass(frozen=True)
class Colours:
    """What a frame's YUV samples mean. The defaults are a JPEG's."""

    matrix: int = _BT601
    primaries: int = _BT709
    transfer: int = _BT709
    full_range: bool = True
    bits: int = 8

    @classmethod
    def of(cls, frame: av.VideoFrame, bits: int) -> "Colours":
        """Read a frame's colour tags, and guess the missing ones from the others or from its size, as players do."""
        matrix, primaries, transfer = frame.colorspace, frame.color_primaries, frame.color_trc
        if primaries == _UNSPECIFIED and (transfer in (_PQ, _HLG) or matrix == _BT2020):
            primaries = _BT2020
        if frame.format.is_rgb or frame.format.has_palette:
            return cls(primaries=primaries, transfer=transfer)
        if matrix not in _LUMA_WEIGHTS:
            is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
            matrix = primaries if primaries in (_BT709, 5, _BT601, _BT2020) else _BT709 if is_hd else _BT601
        full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
        return cls(matrix, primaries, transfer, full_range, bits)

    @property
    def black(self) -> tuple[int, int, int]:
        """The Y, U and V of black."""
        step = 1 << (self.bits - 8)
        return 0 if self.full_range else 16 * step, 128 * step, 128 * step

    @property
    def spans(self) -> tuple[int, int, int]:
        """The nominal ranges of Y, U and V."""
        step, whole = 1 << (self.bits - 8), (1 << self.bits) - 1
        return (whole, whole, whole) if self.full_range else (219 * step, 224 * step, 224 * step)

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (_PQ, _HLG)


def to_rgb(yuv: Plane, colours: Colours) -> Image:
    """Convert height × width × YUV to RGB. HDR is tone-mapped, and a wide gamut is clipped to BT.709's."""
    if not colours.is_hdr and colours.primaries not in _WIDE_GAMUTS:
        rgb = cv2.transform(yuv, _yuv_to_rgb(colours, 255))
        return cast(Image, rgb if colours.bits == 8 else cv2.convertScaleAbs(rgb))
    levels: Plane = cv2.transform(yuv.astype(np.uint16, copy=False), _yuv_to_rgb(colours, _LEVELS - 1))
    return _shown(_light_by_level(colours.transfer).take(levels, mode="clip"), colours)


def to_grey(luma: Plane, colours: Colours) -> Plane:
    """Convert luma to that of an 8-bit SDR copy in the same range, so that one threshold suits all footage."""
    return luma if colours.bits == 8 and not colours.is_hdr else _grey_by_luma(colours).take(luma, mode="clip")


@functools.cache
def _grey_by_luma(colours: Colours) -> Plane:
    luma = np.arange(1 << colours.bits, dtype=np.uint16)
    if not colours.is_hdr:
        return np.minimum(luma / (1 << (colours.bits - 8)) + 0.5, 255).astype(np.uint8)
    neutral = np.full_like(luma, colours.black[1])
    grey = to_rgb(np.dstack([luma, neutral, neutral]), colours)[0, :, 1]
    return grey if colours.full_range else (16.5 + grey * (219 / 255)).astype(np.uint8)


@functools.cache
def _yuv_to_rgb(colours: Colours, white: int) -> Floats:
    red, blue = _LUMA_WEIGHTS[colours.matrix]
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
    matrix *= white / np.array(colours.spans)
    return np.c_[matrix, -matrix @ colours.black].astype(np.float32)


@functools.cache
def _light_by_level(transfer: int) -> NDArray[np.float32]:
    """Linear light by BT.2100, with SDR white at 1. For HLG it is the scene's light, with its peak at 1."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = nits / _SDR_WHITE_NITS
    elif transfer == _HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        light = signal**_GAMMA
    return light.astype(np.float32)


def _shown(light: NDArray[np.float32], colours: Colours) -> Image:
    """Fit linear light into an SDR screen's gamut and range, and encode it."""
    if colours.primaries in _WIDE_GAMUTS:
        light = cast(NDArray[np.float32], cv2.transform(light, _to_bt709(colours.primaries)))
    if colours.is_hdr:
        light = cast(NDArray[np.float32], cv2.multiply(light, cv2.merge([_gain(light, colours.transfer)] * 3)))
    # Roots are cheap and powers are not, so the rest of the gamma comes from a table.
    levels = cv2.sqrt(light.clip(0, 1)) * np.float32(_LEVELS - 1)
    return _signal_by_root().take(levels.astype(np.uint16))


def _gain(light: NDArray[np.float32], transfer: int) -> Plane:
    """Tone-map by one gain a pixel, since a curve on each channel would shift the hue of bright skin."""
    gain: Plane = np.ones(1, np.float32)
    if transfer == _HLG:
        luminance = np.maximum(cv2.transform(light, _to_xyz(_BT709_GAMUT)[1:2]), 1e-9)
        gain = _HLG_PEAK_NITS / _SDR_WHITE_NITS * luminance ** (_HLG_GAMMA - 1)
    red, green, blue = cv2.split(light)
    peak = np.maximum(gain * np.maximum(np.maximum(red, green), blue), _KNEE)
    # Leaves the knee with a slope of 1, and nears white without ever clipping.
    rolled_off = 1 - (1 - _KNEE) ** 2 / (peak + (1 - 2 * _KNEE))
    return cast(Plane, gain * rolled_off / peak)


@functools.cache
def _signal_by_root() -> Image:
    roots = (np.arange(_LEVELS) + 0.5) / _LEVELS
    return (255 * roots ** (2 / _GAMMA)).round().astype(np.uint8)


@functools.cache
def _to_bt709(primaries: int) -> Floats:
    return np.linalg.solve(_to_xyz(_BT709_GAMUT), _to_xyz(_WIDE_GAMUTS[primaries]))


@functools.cache
def _to_xyz(gamut: tuple[tuple[float, float], ...]) -> Floats:
    *corners, white = (np.array([x / y, 1, (1 - x - y) / y]) for x, y in (*gamut, _WHITE))
    columns = np.transpose(corners)
    return columns * np.linalg.solve(columns, white)
