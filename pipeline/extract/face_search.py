"""Running the detector and the landmarker on parts of a frame. Regions and faces are in the source's pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace

from avgaze.labelers.faces import Face, Image, Region
from avgaze.labelers.refining import refine_landmarks
from avgaze.labelers.roles import Detector, Labelers
from avgaze.pipeline.video.frame import Frame

MIN_FACE_PX = 20
SAME_FACE = 0.6  # a `distance` within which two regions are taken for one face

_VIEW_FACES = 2.2  # the side of the square in which a face is looked for again
_LOST_VIEW_FACES = 6
_VIEW_PX = 256  # at most, since enlarging shows no more
_SEARCH_FACE_PX = 26  # a frame is shrunk until the smallest face sought has this size


def detect_down_to(detector: Detector, frame: Frame, smallest_px: float) -> list[Region]:
    """Find the faces in the whole frame that are at least this large."""
    image, scale = frame.whole(max(384, round(max(frame.size_px) * _SEARCH_FACE_PX / smallest_px)))
    return _detect_in(detector, image, scale, (0, 0), smallest_px)


def detect_near(detector: Detector, frame: Frame, place: Region) -> list[Region]:
    """Find the faces around one that has just been lost. A whole frame can take many tiles."""
    return _detect_in(detector, *_view_around(frame, place, _LOST_VIEW_FACES), place.size_px / 2)


def locate_near(
    labelers: Labelers, frame: Frame, regions: Sequence[Region], least_scores: Sequence[float | None]
) -> list[Face]:
    """Locate landmarks near each region.

    Face Mesh loses a face in profile, though its points stay about right. A detection of at least the region's least
    score then vouches for it. With None, no profile is sought.
    """
    views, hints, placings = [], [], []
    for region in regions:
        view, scale, (x, y) = _view_around(frame, region, _VIEW_FACES)
        views.append(view)
        hints.append(placed(region, 1 / scale, -x / scale, -y / scale))
        placings.append((scale, (x, y, 0)))
    faces = refine_landmarks(labelers.landmarks, views, hints)
    for at, (face, least_score) in enumerate(zip(faces, least_scores, strict=True)):
        if not face.found and least_score is not None:
            faces[at] = _profile(labelers, views[at], hints[at], least_score) or face
    return [
        replace(face, points_px=(face.points_px * scale + corner).astype(face.points_px.dtype))
        for face, (scale, corner) in zip(faces, placings, strict=True)
    ]


def placed(region: Region, scale: float, x: float, y: float) -> Region:
    """Scale a region about the origin, and then shift it."""
    x0, y0, x1, y1 = region.box_px
    return replace(region, box_px=(x0 * scale + x, y0 * scale + y, x1 * scale + x, y1 * scale + y))


def distance(a: Region, b: Region) -> float:
    """Measure how much two regions differ in place and size, in face sizes. Doubling the size counts as one."""
    shift = math.dist(a.centre_px, b.centre_px) / max(a.size_px, b.size_px)
    return math.hypot(shift, math.log2(a.size_px / b.size_px))


def _detect_in(
    detector: Detector, view: Image, scale: float, corner: tuple[float, float], smallest_px: float
) -> list[Region]:
    [regions] = detector.detect([view], smallest_px / scale)
    return [placed(region, scale, *corner) for region in regions if region.size_px * scale >= 0.8 * MIN_FACE_PX]


def _profile(labelers: Labelers, view: Image, hint: Region, least_score: float) -> Face | None:
    """The face that the detector sees near the hint, if landmarks agree with it on the place."""
    [regions] = labelers.detector.detect([view], hint.size_px / 2)
    for region in regions:
        if region.score >= least_score and distance(region, hint) < SAME_FACE:
            [face] = labelers.landmarks.locate([view], [replace(region, roll_rad=hint.roll_rad)])
            agrees = distance(face.region(), region) < SAME_FACE
            return replace(face, presence=max(face.presence, 0.5)) if agrees else None
    return None


def _view_around(frame: Frame, region: Region, faces: float) -> tuple[Image, float, tuple[float, float]]:
    """A square of so many face sizes, the source pixels that each of its own spans, and its corner in the source."""
    (x, y), half = region.centre_px, faces * region.size_px / 2
    side_px = min(math.ceil(2 * half), _VIEW_PX)
    view = frame.view((x - half, y - half, x + half, y + half), side_px, side_px)
    return view, 2 * half / side_px, (x - half, y - half)
