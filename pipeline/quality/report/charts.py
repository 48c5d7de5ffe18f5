"""Binning numbers for the report's charts, which charts.html draws."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from avgaze.labelers.faces import Floats
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN

_MAP_COLUMNS = 36
_MAP_ROWS = 24
_MOST_BINS = 30


@dataclass(frozen=True)
class Histogram:
    """Counts in equal bins from zero. The last bin also holds everything beyond it."""

    bin_width: float
    counts: list[int]
    lost: list[int]  # stacked on `counts`
    overflows: bool

    @property
    def end(self) -> float:
        return self.bin_width * len(self.counts)

    @property
    def top(self) -> int:
        """The top of the vertical axis: a round, even count that no bar passes."""
        half = max(map(sum, zip(self.counts, self.lost, strict=True))) / 2
        return 2 * math.ceil(_round_up(max(half, 1), (1, 1.5, 2, 3, 4, 5, 6, 8)))

    @property
    def ticks(self) -> list[float]:
        step = max(_round_up(self.end / 6), self.bin_width)
        return [round(step * index, 6) for index in range(int(self.end / step + 1e-6) + 1)]


@dataclass(frozen=True)
class DirectionMap:
    """A two-dimensional histogram of directions, by yaw and pitch."""

    reach_deg: int  # of yaw, each way; pitch reaches two thirds as far
    cell_deg: float
    cells: list[tuple[float, float, int, float]]  # highest yaw, highest pitch, count, shade from 0 to 1
    most: int


def histogram(values: ArrayLike, end: float | None = None, least_bin: float = 0) -> Histogram:
    """Bin the finite values, from zero to `end`.

    By default the axis ends near the 99th percentile, so that one outlier does not flatten the rest.
    """
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    end = end or max(float(np.percentile(values, 99)) + least_bin if len(values) else 0, 10 * least_bin)
    width = max(_round_up(end / _MOST_BINS), least_bin)
    bins = math.ceil(end / width - 1e-6)
    return Histogram(width, _counts(values / width, bins), [0] * bins, bool((values > bins * width).any()))


def stability_histogram(kept: Floats, lost_bins: dict[int, int], limit: float) -> Histogram:
    """Bin the kept chunks and the lost windows by pose_std, out to a few times the limit.

    `lost_bins` counts windows by bin of POSE_STD_BIN.
    """
    bins = min(max(math.ceil(3 * limit / POSE_STD_BIN - 1e-6), 40), 100)
    lost = np.bincount(np.minimum(list(lost_bins), bins - 1).astype(int), list(lost_bins.values()), bins)
    overflows = max([*lost_bins, kept.max(initial=0) / POSE_STD_BIN]) >= bins
    return Histogram(POSE_STD_BIN, _counts(kept / POSE_STD_BIN, bins), lost.astype(int).tolist(), bool(overflows))


def direction_maps(*pitch_yaw_deg: Floats) -> list[DirectionMap]:
    """Bin each set of directions into a map, all on one scale. Directions beyond it count in the edge's cells."""
    farthest = np.abs(np.concatenate(pitch_yaw_deg) * [1.5, 1])
    reach_deg = 90 if (farthest > 45).any(axis=1).sum() > len(farthest) / 100 else 45
    return [_direction_map(angles[np.isfinite(angles).all(1)], reach_deg) for angles in pitch_yaw_deg]


def _direction_map(pitch_yaw_deg: Floats, reach_deg: int) -> DirectionMap:
    cell_deg = 2 * reach_deg / _MAP_COLUMNS
    half = np.array([_MAP_ROWS, _MAP_COLUMNS]) // 2
    corners = np.clip(np.floor(pitch_yaw_deg / cell_deg), -half, half - 1) + 1
    cells, counts = np.unique(corners * cell_deg, axis=0, return_counts=True)
    most = int(counts.max(initial=1))
    shades = np.log(counts) / math.log(max(most, 2))  # or the rare poses, which matter most, would not show
    rows = zip(cells[:, 1].tolist(), cells[:, 0].tolist(), counts.tolist(), shades.tolist(), strict=True)
    return DirectionMap(reach_deg, cell_deg, list(rows), most)


def _counts(positions: Floats, bins: int) -> list[int]:
    return np.bincount(np.clip(positions[np.isfinite(positions)], 0, bins - 1).astype(int), minlength=bins).tolist()


def _round_up(value: float, steps: tuple[float, ...] = (1, 2, 5)) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (*steps, 10) if step * power >= value * (1 - 1e-9))
