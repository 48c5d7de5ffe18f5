"""Sparing a labeler the frames of a clip in which nothing happens that its neighbours do not show.

Key frames are always labelled: the first, the last, the middle one, and every few from there. A frame between two of
them is interpolated only if its own pixels are a blend of theirs, and if the labeler's two answers allow it.
"""

import bisect
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from avgaze.labelers.faces import Box, Floats, Image

T = TypeVar("T")

REVISION = 2  # in the fingerprints of the labelers that have a step; raise it when they are run on other frames

_CELLS_PER_CROP = 32  # coarse enough that a slight shift of the head still looks like a blend
_NOISE_LEVELS = 5


class Between(NamedTuple):
    """A frame that is no key frame, and the key frame on each side. All three index a batch of clips."""

    before: int
    frame: int
    after: int

    @property
    def share(self) -> float:
        """How far the frame lies from the one before to the one after."""
        return (self.frame - self.before) / (self.after - self.before)


class Watched(NamedTuple):
    """The part of a crop that a labeler's answer rests on, and how far any cell of it may differ from a blend."""

    box: Box  # in shares of the crop's side
    most_departure: float  # in standard deviations of the part's own grey levels


def key_frame_step(labeler: object) -> int:
    """Return the most frames from one key frame to the next. Only a built-in labeler has a step above 1."""
    return getattr(labeler, "key_frame_step", 1)


def label_sparingly(
    crops: Sequence[Image],
    clips: Iterable[slice],
    step: int,
    watched: Watched,
    label: Callable[[list[int]], Iterable[T]],
    interpolate: Callable[[T, T, Between], T | None],
) -> list[T]:
    """Give an answer for each crop.

    Args:
        label: Runs the labeler on the crops with these indices.
        interpolate: Gives a frame's answer from those of its key frames, or None if it must be labelled itself.
    """
    between = [one for clip in clips for one in frames_between(clip, step)]
    keys = sorted(set(range(len(crops))) - {one.frame for one in between})
    answers = dict(zip(keys, label(keys), strict=True))
    cells = functools.cache(lambda at: _cells(crops[at], watched.box))
    for one in between:
        answer = interpolate(answers[one.before], answers[one.after], one)
        if answer is not None and _departure(one, cells) <= watched.most_departure:
            answers[one.frame] = answer
    if rest := [one.frame for one in between if one.frame not in answers]:
        answers |= zip(rest, label(rest), strict=True)
    return [answers[at] for at in range(len(crops))]


def frames_between(clip: slice, step: int) -> Iterator[Between]:
    """Yield the frames of a clip that are not key frames."""
    frames, middle = range(clip.start, clip.stop), (clip.start + clip.stop) // 2
    keys = [at for at in frames if (at - middle) % step == 0 or at in (frames[0], frames[-1])]
    for at in frames:
        if keys[place := bisect.bisect_left(keys, at)] != at:
            yield Between(keys[place - 1], at, keys[place])


def _cells(crop: Image, box: Box) -> Floats:
    x0, y0, x1, y1 = (round(share * len(crop)) for share in box)
    size = round((box[2] - box[0]) * _CELLS_PER_CROP), round((box[3] - box[1]) * _CELLS_PER_CROP)
    grey = cv2.cvtColor(crop[y0:y1, x0:x1], cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)


def _departure(between: Between, cells: Callable[[int], Floats]) -> float:
    before, own, after = map(cells, between)
    blend = cv2.addWeighted(before, 1 - between.share, after, between.share, 0)
    return cv2.norm(own, blend, cv2.NORM_INF) / (cv2.meanStdDev(own)[1].item() + _NOISE_LEVELS)
