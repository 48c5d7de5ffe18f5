"""Running a landmarker from a rough region until its answer settles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from avgaze.labelers.faces import Face, Image, Region
from avgaze.labelers.roles import Landmarker

SURE_PRESENCE = 0.99999

_MAX_PASSES = 3
_CONVERGED_SHIFT = 0.12  # of the face's size
_CONVERGED_SCALE = 0.15
_CONVERGED_ROLL_RAD = math.radians(12)
_OTHER_ROLLS_RAD = np.radians([-70, 70, 180]).tolist()
_DOUBTFUL = 0.999


class Located(NamedTuple):
    """A face, and the region in which the landmarker found it."""

    face: Face
    start: Region


def refine_landmarks(landmarker: Landmarker, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
    """Locate landmarks from rough regions, and again for each face that turns out to lie elsewhere."""
    return [one.face for one in refine_with_starts(landmarker, images, regions)]


def refine_with_starts(landmarker: Landmarker, images: Sequence[Image], regions: Sequence[Region]) -> list[Located]:
    """Do as `refine_landmarks` does, and tell where the last pass on each face started."""
    located: dict[int, Located] = {}
    pending = dict(enumerate(regions))
    for _ in range(_MAX_PASSES):
        if not pending:
            break
        found = dict(zip(pending, landmarker.locate([images[i] for i in pending], list(pending.values())), strict=True))
        located |= {i: Located(face, pending[i]) for i, face in found.items()}
        pending = {i: region for i, face in found.items() if miss(pending[i], region := face.region()) > 1}
    return list(located.values())


def search(landmarker: Landmarker, images: Sequence[Image], regions: Sequence[Region]) -> list[Face]:
    """Locate landmarks where the roll is unknown: a doubtful face is also tried on each side and upside down."""
    return [one.face for one in search_with_starts(landmarker, images, regions)]


def search_with_starts(landmarker: Landmarker, images: Sequence[Image], regions: Sequence[Region]) -> list[Located]:
    """Do as `search` does, and tell where the last pass on each face started."""
    best = refine_with_starts(landmarker, images, regions)
    tries = [(i, roll) for i, one in enumerate(best) if one.face.presence < _DOUBTFUL for roll in _OTHER_ROLLS_RAD]
    rolled = [replace(regions[i], roll_rad=regions[i].roll_rad + roll) for i, roll in tries]
    for (i, _), one in zip(tries, refine_with_starts(landmarker, [images[i] for i, _ in tries], rolled), strict=True):
        # A wrong roll often scores well too, so only a sure answer may overrule the upright one.
        if one.face.presence > max(SURE_PRESENCE, best[i].face.presence):
            best[i] = one
    return best


def miss(before: Region, after: Region) -> float:
    """Measure how far a face lies from where it was sought. Past 1, it is located again."""
    return max(
        math.dist(before.centre_px, after.centre_px) / (_CONVERGED_SHIFT * after.size_px),
        abs(math.log(before.size_px / after.size_px)) / _CONVERGED_SCALE,
        abs(math.remainder(before.roll_rad - after.roll_rad, math.tau)) / _CONVERGED_ROLL_RAD,
    )
