"""Comparing a teacher with the embedded labelers, axis by axis, to stop a broken one early.

The embedded labelers are rough, and wrong by a steady amount for each person. So an axis is judged only where it
varies by more than their error, and fails only when the whole confidence interval of the correlation is bad.
Each axis is looked at twice: over all chunks, and within videos, where a person's steady error cancels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.comparison import FrameLabels, centred, correlation, difference
from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, gaze_angles_deg, head_angles_deg, head_direction

_MIN_CHUNKS = 20
_MIN_VIDEOS = 5  # for errors that one odd face could mimic
_CHUNKS_PER_INDEPENDENT = 3  # a head takes about a second to move on
_FAIL_SIGMAS = 3.5  # the check is repeated as a corpus grows, on five axes
_CONFIRM_SIGMAS = 3.0
_CONSTANT_SHARE = 0.1  # of the reference's spread
_MIN_SLOPE = 0.15  # degrees of the teacher for a degree of the reference
_OPPOSED_CORRELATION = -0.1
_SWAPPED_CORRELATION = 0.3
_MAX_MEDIAN_DEG = {"head pose": 30, "gaze": 30}
_MAX_FACELESS_SHARE = 0.5
# Further from the lens, the reference's own noise is as large as the movement that it should see.
_MAX_TURN_DEG = {"head pose": 60, "gaze": 40}
# Twice a working teacher's error. So much movement is either real, and shows in the reference, or is an error.
_WIDE_SPREAD_DEG, _WIDE_SPREAD_WITHIN_DEG = 15, 8


class _Axis(NamedTuple):
    name: str
    min_spread_deg: float
    min_spread_within_deg: float
    floor: float  # a working teacher's correlation is above this


_HEAD = (_Axis("head pitch", 5, 2, 0.5), _Axis("head yaw", 5, 2, 0.5), _Axis("head roll", 4, 1.5, 0.5))
# Eyelids mislead the embedded gaze's pitch, so a good teacher may hardly follow it.
_GAZE = (_Axis("gaze pitch", 8, 2, -0.1), _Axis("gaze yaw", 6, 2, 0.1))


@dataclass(frozen=True)
class CheckResult:
    """What the comparison shows so far."""

    errors: tuple[str, ...]  # sentences for the user; any one should stop the run
    confirmed: tuple[str, ...]  # the axes on which the teacher clearly follows the reference
    open: tuple[str, ...]  # the others

    @property
    def passed(self) -> bool:
        """Whether every axis is confirmed. With neither this nor an error, more chunks may decide."""
        return not self.errors and not self.open


def check_teacher(teacher: FrameLabels, reference: FrameLabels, video_ids: Sequence[str]) -> CheckResult:
    """Compare a teacher with the reference on one frame of each of N chunks.

    Give it unstable chunks too, with no gaze measured: a broken head-pose labeler may find none stable.
    """
    videos = np.unique(np.asarray(video_ids, str), return_inverse=True)[1]
    errors: list[str] = []
    confirmed: list[str] = []
    apart = difference(teacher, reference)

    seen = np.isfinite(reference.head_pose.sum(1))
    posed = seen & np.isfinite(teacher.head_pose.sum(1))
    if _enough(videos[seen]) and (faceless := 1 - posed[seen].mean()) > _MAX_FACELESS_SHARE:
        errors.append(f"The landmarker or the head-pose labeler finds no face in {faceless:.0%} of the chunks.")
    heads = head_angles_deg(reference.head_pose)
    turn_deg = degrees_between(head_direction(reference.head_pose), (0, 0, -1))
    errors += _far_off("head pose", apart.head_deg, videos, posed)
    posed &= turn_deg <= _MAX_TURN_DEG["head pose"]
    _compare(_HEAD, head_angles_deg(teacher.head_pose)[posed], heads[posed], videos[posed], None, errors, confirmed)

    both = seen & apart.both_measured
    errors += _far_off("gaze", apart.gaze_deg, videos, both)
    both &= turn_deg <= _MAX_TURN_DEG["gaze"]
    angles = gaze_angles_deg(teacher.gaze[both]), gaze_angles_deg(reference.gaze[both])
    _compare(_GAZE, *angles, videos[both], heads[both], errors, confirmed)

    others = tuple(axis.name for axis in _HEAD + _GAZE if axis.name not in confirmed)
    return CheckResult(tuple(errors), tuple(confirmed), others)


def _far_off(what: str, apart_deg: Floats, videos: NDArray[np.intp], usable: NDArray[np.bool_]) -> list[str]:
    """Catches an offset or a reversed vector, neither of which needs anything to vary."""
    apart_deg, videos = apart_deg[usable], videos[usable]
    if len(videos) < _MIN_CHUNKS:
        return []
    apart = np.median([np.median(apart_deg[videos == video]) for video in np.unique(videos)])
    limit = _MAX_MEDIAN_DEG[what] if _enough(videos) else 90
    return [f"The teacher's {what} is typically {apart:.0f}° from the embedded labelers'."] if apart > limit else []


def _enough(videos: NDArray[np.intp]) -> bool:
    return len(videos) >= _MIN_CHUNKS and len(np.unique(videos)) >= _MIN_VIDEOS


def _compare(
    axes: Sequence[_Axis],
    teacher: Floats,
    reference: Floats,
    videos: NDArray[np.intp],
    explained_by: Floats | None,
    errors: list[str],
    confirmed: list[str],
) -> None:
    """Add each axis to `errors` or `confirmed`, or to neither."""
    if len(videos) < _MIN_CHUNKS:
        return
    views = [_View(teacher, reference, videos, explained_by, within) for within in (False, True)]
    for index, axis in enumerate(axes):
        varied = [view for view in views if view.varies(index, axis)]
        found = [view.error(index, axes) for view in varied] + [view.wanders(index, axis) for view in views]
        if error := next(filter(None, found), None):
            errors.append(f"The teacher's {axis.name} {error}.")
        elif any(view.interval(index, index, _CONFIRM_SIGMAS)[0] > max(axis.floor, 0) for view in varied):
            confirmed.append(axis.name)


class _View:
    """Both labelers' angles, less what should not count as agreement."""

    def __init__(
        self, teacher: Floats, reference: Floats, videos: NDArray[np.intp], explained_by: Floats | None, within: bool
    ) -> None:
        self._videos, self._within = np.unique(videos, return_inverse=True)[1], within
        self._sizes = np.bincount(self._videos)
        self.teacher, self.reference = self._centred(teacher), self._centred(reference)
        if explained_by is not None:
            # Gaze follows the head, and so do both labelers' errors. What is left is the eyes' own movement.
            head = self._centred(explained_by)
            self.teacher, self.reference = (
                angles - head @ np.linalg.lstsq(head, angles)[0] for angles in (self.teacher, self.reference)
            )

    def varies(self, index: int, axis: _Axis, times: float = 1) -> bool:
        least_deg = axis.min_spread_within_deg if self._within else axis.min_spread_deg
        return self.reference[:, index].std() >= times * least_deg

    def error(self, index: int, axes: Sequence[_Axis]) -> str | None:
        spread, expected = self.teacher[:, index].std(), self.reference[:, index].std()
        if spread < _CONSTANT_SHARE * expected:
            return f"is constant: it varies by {spread:.1f}°, where the embedded labelers' varies by {expected:.1f}°"
        own, own_at_most = self.correlation(index, index), self.interval(index, index, _FAIL_SIGMAS)[1]
        if own_at_most < _OPPOSED_CORRELATION:
            return f"runs against the embedded labelers' (correlation {own:.2f})"
        for other in set(range(len(axes))) - {index}:
            crossed = min(self._strength(index, other), self._strength(other, index))
            if crossed > max(own_at_most, _SWAPPED_CORRELATION):
                return f"follows the embedded labelers' {axes[other].name}: the axes are swapped"
        # An untrained network wavers a little, at random. Its slope is clear long before its correlation is.
        weak = own_at_most < axes[index].floor or own_at_most * spread < _MIN_SLOPE * expected
        # The reference's own noise can weaken a correlation but not reverse it, so this takes twice the spread.
        if weak and axes[index].floor > 0 and self.varies(index, axes[index], times=2):
            return f"does not follow the embedded labelers' (correlation {own:.2f})"
        return None

    def wanders(self, index: int, axis: _Axis) -> str | None:
        """Wide movement of which the reference sees none. This needs no movement of the speakers."""
        spread, expected = self.teacher[:, index].std(), self.reference[:, index].std()
        wide = spread >= (_WIDE_SPREAD_WITHIN_DEG if self._within else _WIDE_SPREAD_DEG)
        own_at_most = self.interval(index, index, _FAIL_SIGMAS, by_teacher=True)[1]
        if wide and axis.floor > 0 and own_at_most < 1 and own_at_most * expected < _MIN_SLOPE * spread:
            return f"wanders by {spread:.0f}°, and the embedded labelers see none of that movement"
        return None

    def correlation(self, ours: int, theirs: int) -> float:
        return correlation(self.teacher[:, ours], self.reference[:, theirs])

    def interval(self, ours: int, theirs: int, sigmas: float, by_teacher: bool = False) -> tuple[float, float]:
        """Fisher's, for as many independent chunks as the reference's movement, or the teacher's, is worth."""
        a, b = self.teacher[:, ours], self.reference[:, theirs]
        if by_teacher:
            a, b = b, a
        # Variation between videos has a sample of one a video; a few long or lively videos count as few.
        between = self._between_share(a) * self._between_share(b)
        videos = _effective_count(self._sizes * self._video_means(b) ** 2)
        chunks = min(len(b), 3 * _effective_count(b**2)) / _CHUNKS_PER_INDEPENDENT
        if (independent := 1 / (between / videos + (1 - between) / chunks)) <= 3:
            return -1.0, 1.0
        middle = math.atanh(np.clip(self.correlation(ours, theirs), -0.99, 0.99))
        reach = sigmas / math.sqrt(independent - 3)
        return math.tanh(middle - reach), math.tanh(middle + reach)

    def _strength(self, ours: int, theirs: int) -> float:
        """The least that the size of a correlation can be."""
        low, high = self.interval(ours, theirs, _FAIL_SIGMAS)
        return max(low, -high, 0)

    def _centred(self, angles: Floats) -> Floats:
        if self._within:
            angles = angles - np.column_stack([self._video_means(column) for column in angles.T])[self._videos]
        return centred(angles, clip_percent=2)

    def _video_means(self, values: Floats) -> Floats:
        return np.bincount(self._videos, values) / self._sizes

    def _between_share(self, values: Floats) -> float:
        return float(self._sizes @ self._video_means(values) ** 2 / (values @ values + 1e-12))


def _effective_count(weights: Floats) -> float:
    """How many equal terms a sum of these is worth. Squares of normal numbers are worth a third of their count."""
    return max(float(weights.sum() ** 2 / (weights @ weights + 1e-24)), 1.0)
