"""From windows to shots: who is seen in each window, cropped as a chunk would store them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from labelers.faces import Box, Floats
from labelers.roles import Labelers
from pipeline.chunk import CHUNK_SECONDS, CROP_PX, FRAMES, TARGET_FRAME
from pipeline.crops import encode_jpeg, padded_share
from pipeline.extraction.cuts import dissolves, face_jumps, last_cut
from pipeline.extraction.motion import GLIMPSE_PX, measure_motion
from pipeline.extraction.speaker import could_speak
from pipeline.extraction.tracking import FaceTracker, Track
from pipeline.sources.clips import ClipError, Segment
from pipeline.video.picture import Picture
from pipeline.video.sound import Samples
from pipeline.video.windows import Window

POINT_SEARCH_SECONDS = 1.0

_RESTING = 0.15  # a listener who shifts less than this is not looked for in every window
_SURELY_UNSTABLE = 1.25  # times the limit. On real footage, none that flow put over the limit itself was stable


@dataclass(frozen=True)
class Sighting:
    """One face in all seven pictures of a window."""

    crop_box: Box
    frame_size_px: tuple[float, float]
    jpegs: tuple[bytes, ...]  # none if it moves too much to be worth cropping
    rough_pose_std: float

    @property
    def padded_share(self) -> float:
        return padded_share(self.crop_box, *self.frame_size_px)


@dataclass
class Moment:
    """What is kept of a window once its pictures are gone."""

    index: int
    sound: Samples
    fault: str | None = None  # why it can give no chunk
    # By track:
    face_sizes_px: dict[int, float] = field(default_factory=dict)  # 0 stands for a face that cannot be followed
    lip_steps: dict[int, Floats] = field(default_factory=dict)
    sightings: dict[int, Sighting] = field(default_factory=dict)  # only of those who could be speaking


def watch(
    windows: Iterable[Window], labelers: Labelers, listed: Segment | None = None, max_pose_std: float = math.inf
) -> Iterator[list[Moment]]:
    """Each shot's moments. With a listed segment, only its face is followed, and only to the end of its shot."""
    shot: list[Moment] = []
    tracker = FaceTracker(labelers)
    previous: Picture | None = None
    for window in windows:
        pictures = [picture for picture in (previous, *window.pictures) if picture]
        cut = _last_cut(pictures)
        if cut is not None:
            _seek_point(tracker, _listed_pictures(pictures[bool(previous) : cut], listed)[:1], listed)
        if cut is not None and not _a_face_stays(tracker, pictures):
            if shot:
                yield shot
            if tracker.locked:
                return
            shot, tracker = [], FaceTracker(labelers)
            if previous and cut == 1:  # between two windows
                cut, previous = None, None
        if cut is None:
            moment = _observe(window, previous, tracker, listed, max_pose_std)
        else:
            moment = Moment(window.index, window.sound, "shot_cut")
            _seek_point(tracker, pictures[-1:], listed)
            if tracker.tracks:
                tracker.follow(pictures[-1])
        previous = pictures[-1] if pictures else None  # across a gap too, or a gap could hide a cut
        if tracker.has_lost_its_face:
            break
        shot.append(moment)
        if listed and not tracker.locked and window.start_seconds > listed.start_seconds + POINT_SEARCH_SECONDS:
            break
    if listed and previous and not tracker.locked:
        raise ClipError("no_face_at_point", "no face at ({:.2f}, {:.2f}) in the first second".format(*listed.point_xy))
    if shot:
        yield shot


def _last_cut(pictures: list[Picture]) -> int | None:
    resized = [at for at in range(1, len(pictures)) if pictures[at].size_px != pictures[at - 1].size_px]
    if resized or len(pictures) < 2:
        return max(resized, default=None)
    return last_cut([picture.thumbnail for picture in pictures])


def _a_face_stays(tracker: FaceTracker, pictures: list[Picture]) -> bool:
    """A new slide or caption, or a cut in one panel, changes the frame and does not end a shot for those who stay."""
    for track in list(tracker.tracks):
        in_view = (
            pictures[0].seconds - track.seen_seconds < CHUNK_SECONDS and pictures[0].size_px == pictures[-1].size_px
        )
        if not in_view or face_jumps(views := _glimpses(track, pictures)) or dissolves(views):
            tracker.drop(track)
    tracker.search_afresh()
    return bool(tracker.tracks) and not tracker.has_lost_its_face


def _glimpses(track: Track, pictures: list[Picture]) -> list[NDArray[np.uint8]]:
    box = track.face.crop_box_px()
    return [picture.grey_view(box, GLIMPSE_PX) for picture in pictures]


def _listed_pictures(pictures: list[Picture], listed: Segment | None) -> list[Picture]:
    """Those of the segment's first second."""
    return [one for one in pictures if listed and -0.02 <= one.seconds - listed.start_seconds <= POINT_SEARCH_SECONDS]


def _seek_point(tracker: FaceTracker, pictures: list[Picture], listed: Segment | None) -> None:
    for picture in _listed_pictures(pictures, listed):
        if listed and not tracker.locked:
            tracker.lock_on(picture, listed.point_xy)


def _observe(
    window: Window, previous: Picture | None, tracker: FaceTracker, listed: Segment | None, max_pose_std: float
) -> Moment:
    pictures = [picture for picture in window.pictures if picture]
    target = window.pictures[TARGET_FRAME]
    moment = Moment(
        window.index, window.sound, window.sound_fault or ("picture_missing" if len(pictures) < FRAMES else None)
    )
    inside = _listed_pictures(pictures, listed)
    _seek_point(tracker, inside[:1] + [picture for picture in inside[1:] if picture is target], listed)
    tracks = tracker.follow(target) if target and (tracker.locked or not listed) else []
    if not listed:
        moment.face_sizes_px = {track.number: track.place.size_px for track in tracks}
        moment.face_sizes_px |= {0: max(tracker.unfollowed_px)} if tracker.unfollowed_px else {}
    motions = {}
    watched = [previous, *pictures] if previous else pictures
    for track in tracks:
        if face_jumps(views := _glimpses(track, watched)):
            tracker.drop(track)
        elif len(pictures) == FRAMES:
            motions[track.number] = measure_motion(views, track.face)
    moment.lip_steps = {number: motion.lip_steps for number, motion in motions.items()}
    if not moment.lip_steps:
        moment.fault = moment.fault or ("shot_cut" if tracks else "face_lost" if tracker.tracks else "no_face")
    for track in tracks if not moment.fault else []:
        if track.number not in motions:
            continue
        speaking = could_speak(track.number, moment.lip_steps, moment.face_sizes_px)
        rough = motions[track.number].rough_pose_std
        track.resting = not speaking and rough < _RESTING
        if speaking and target and tracker.look_again(track, target):
            box = track.face.crop_box_px()
            jpegs = _crop(pictures, box) if rough <= _SURELY_UNSTABLE * max_pose_std else ()
            moment.sightings[track.number] = Sighting(box, pictures[0].size_px, jpegs, rough)
    return moment


def _crop(pictures: list[Picture], box: Box) -> tuple[bytes, ...]:
    return tuple(encode_jpeg(picture.view(box, CROP_PX, CROP_PX)) for picture in pictures)
