"""From windows to shots: who is seen in each window, cropped as a chunk would store them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from labelers.faces import Box, Floats
from labelers.roles import Labelers
from pipeline.chunk import CROP_PX, FRAMES, TARGET_FRAME
from pipeline.crops import encode_jpeg, padded_share
from pipeline.extraction.cuts import last_cut, last_cut_in_face
from pipeline.extraction.lips import GLIMPSE_PX, lip_steps
from pipeline.extraction.speaker import could_speak
from pipeline.extraction.tracking import FaceTracker
from pipeline.sources.clips import ClipError, Segment
from pipeline.video.picture import Picture
from pipeline.video.sound import Samples
from pipeline.video.windows import Window

POINT_SEARCH_SECONDS = 1.0


@dataclass(frozen=True)
class Sighting:
    """One face in all seven pictures of a window."""

    crop_box: Box
    frame_size_px: tuple[float, float]
    jpegs: tuple[bytes, ...]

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


def watch(windows: Iterable[Window], labelers: Labelers, listed: Segment | None = None) -> Iterator[list[Moment]]:
    """Each shot's moments. With a listed segment, only its face is followed, and only to the end of its shot."""
    shot: list[Moment] = []
    tracker = FaceTracker(labelers)
    previous: Picture | None = None
    for window in windows:
        pictures = [picture for picture in (previous, *window.pictures) if picture]
        cut = _last_cut(pictures)
        moment = Moment(window.index, window.sound)
        if cut is None:
            cut = _observe(moment, window, previous, tracker, listed)
        if cut is not None:
            if shot:
                yield shot
            if tracker.locked:
                return
            shot, tracker = [], FaceTracker(labelers)
            moment = Moment(window.index, window.sound)
            if previous and cut == 1:
                _observe(moment, window, None, tracker, listed)
            else:
                moment.fault = "shot_cut"
                _seek_point(tracker, pictures[-1:], listed)
        shot.append(moment)
        previous = pictures[-1] if pictures else None
        if tracker.has_lost_its_face(window.start_seconds):
            break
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


def _seek_point(tracker: FaceTracker, pictures: Iterable[Picture], listed: Segment | None) -> None:
    for picture in pictures:
        if listed and not tracker.locked and -0.02 <= picture.seconds - listed.start_seconds <= POINT_SEARCH_SECONDS:
            tracker.lock_on(picture, listed.point_xy)


def _observe(
    moment: Moment,
    window: Window,
    previous: Picture | None,
    tracker: FaceTracker,
    listed: Segment | None,
) -> int | None:
    """Fill in the moment. Returns where a face shows a cut that the whole frame did not."""
    pictures = [picture for picture in window.pictures if picture]
    target = window.pictures[TARGET_FRAME]
    if listed and not tracker.locked:
        inside = [picture for picture in pictures if picture.seconds >= listed.start_seconds - 0.02]
        _seek_point(tracker, inside[:1] + [picture for picture in inside[1:] if picture is target], listed)
    tracks = tracker.follow(target) if target and (tracker.locked or not listed) else []
    if not listed:
        moment.face_sizes_px = {track.number: track.place.size_px for track in tracks}
        moment.face_sizes_px |= {0: max(tracker.unfollowed_px)} if tracker.unfollowed_px else {}
    moment.fault = "picture_missing" if len(pictures) < FRAMES else window.sound_fault
    if len(pictures) < FRAMES:
        return None
    watched = [previous, *pictures] if previous else pictures
    boxes = [track.face.crop_box_px() for track in tracks]
    glimpses = [[picture.grey_view(box, GLIMPSE_PX) for picture in watched] for box in boxes]
    if cuts := [cut for views in glimpses if (cut := last_cut_in_face(views)) is not None]:
        return max(cuts)
    for track, views in zip(tracks, glimpses, strict=True):
        moment.lip_steps[track.number] = np.r_[0, lip_steps(views, track.face)][-FRAMES:]
    if not tracks:
        moment.fault = moment.fault or ("face_lost" if tracker.locked else "no_face")
    for track, box in zip(tracks, boxes, strict=True):
        if not moment.fault and could_speak(track.number, moment.lip_steps, moment.face_sizes_px):
            jpegs = tuple(encode_jpeg(picture.view(box, CROP_PX, CROP_PX)) for picture in pictures)
            moment.sightings[track.number] = Sighting(box, pictures[0].size_px, jpegs)
    return None
