"""Grouping windows into shots, and cropping the faces in each window as a chunk would store them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from avgaze.labelers.faces import Box, Image
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import PAPER_SHAPE, ChunkShape
from avgaze.pipeline.crops import SMALL_PX, encode_jpeg, middle_picture, padded_share
from avgaze.pipeline.extract.cuts import dissolves, face_jumps, last_cut
from avgaze.pipeline.extract.motion import GREY_CROP_PX, GreyCrops, Motion
from avgaze.pipeline.extract.tracking import FaceTracker, Track
from avgaze.pipeline.sources.clips import ClipError, Segment
from avgaze.pipeline.video.audio import Samples
from avgaze.pipeline.video.cutouts import Cutout
from avgaze.pipeline.video.frame import Frame
from avgaze.pipeline.video.windows import Window

POINT_SEARCH_SECONDS = 1.0

_MOVING_LIPS = 0.002  # face heights a frame
_RESTING = 0.15  # a listener who shifts less than this is not looked for in every window
_SURELY_UNSTABLE = 1.25  # times the limit; a few windows that flow puts just over the limit are stable
_MOST_UNENCODED_BYTES = 64 << 20  # of a shot's crops, which wait for the speaker rule; later ones are encoded at once


@dataclass
class FaceCrop:
    """The crops of one face in all the frames of a window. They are encoded when first asked for."""

    crop_box: Box
    frame_size_px: tuple[float, float]
    rough_pose_std: float
    cutouts: list[Cutout]  # none if it moves too much to be worth cropping, or once they are encoded
    _jpegs: tuple[bytes, ...] = ()

    @property
    def padded_share(self) -> float:
        return padded_share(self.crop_box, *self.frame_size_px)

    def to_jpegs(self) -> tuple[bytes, ...]:
        """Return a JPEG for each frame, and free the samples that they were made from."""
        if self.cutouts:
            self._jpegs, self.cutouts = tuple(encode_jpeg(cutout.to_image()) for cutout in self.cutouts), []
        return self._jpegs

    def middle_image(self) -> Image | None:
        """Return the middle frame's crop, if it was cropped, without encoding the others."""
        if self.cutouts:
            return self.cutouts[len(self.cutouts) // 2].to_image()
        return middle_picture(self._jpegs) if self._jpegs else None


@dataclass
class WindowFeatures:
    """The audio, motions and face crops that are kept of a window after its frames are freed."""

    index: int
    audio: Samples
    error: str | None = None  # why it can give no chunk
    preview: Image | None = None  # the whole frame, small, once for each error that leaves no crop to show
    continued: Segment | None = None  # the listed segment, from when and where its face was last found
    # By track:
    face_sizes_px: dict[int, float] = field(default_factory=dict)  # 0 stands for a face that cannot be followed
    motions: dict[int, Motion] = field(default_factory=dict)
    face_crops: dict[int, FaceCrop] = field(default_factory=dict)  # only of those who could be speaking


def track_shots(
    windows: Iterable[Window],
    labelers: Labelers,
    listed: Segment | None = None,
    max_pose_std: float = math.inf,
    shape: ChunkShape = PAPER_SHAPE,
) -> Iterator[list[WindowFeatures]]:
    """Track the faces through these windows, and yield each shot as a list of its windows' features.

    With a listed segment, only its face is followed, and only to the end of its shot.
    """
    shot: list[WindowFeatures] = []
    tracker = FaceTracker(labelers)
    previous: Frame | None = None
    previewed: set[str | None] = set()
    cropped_bytes = 0
    for window in windows:
        frames = [frame for frame in (previous, *window.frames) if frame]
        cut = _last_cut(frames)
        if cut is not None:
            _seek_point(tracker, _listed_frames(frames[bool(previous) : cut], listed)[:1], listed)
        if cut is not None and not _a_face_stays(tracker, frames, shape):
            if shot:
                yield shot
            if tracker.locked:
                return
            shot, tracker, cropped_bytes = [], FaceTracker(labelers), 0
            if previous and cut == 1:  # between two windows
                cut, previous = None, None
        if cut is None:
            features = _observe(window, previous, tracker, listed, max_pose_std, shape)
        else:
            features = WindowFeatures(window.index, window.audio, "shot_cut")
            _seek_point(tracker, frames[-1:], listed)
            if tracker.tracks:
                tracker.follow(frames[-1])
        previous = frames[-1] if frames else None  # across a gap too, or a gap could hide a cut
        if tracker.has_lost_its_face:
            break
        if frames and not features.face_crops and features.error not in previewed:
            previewed.add(features.error)
            features.preview = frames[len(frames) // 2].whole(SMALL_PX)[0]
        if listed and tracker.locked:
            seconds, point_xy = tracker.last_sighting()
            features.continued = replace(listed, start_seconds=seconds, point_xy=point_xy)
        for face_crop in features.face_crops.values():
            cropped_bytes += sum(cutout.size_bytes for cutout in face_crop.cutouts)
            if cropped_bytes > _MOST_UNENCODED_BYTES:
                face_crop.to_jpegs()
        shot.append(features)
        if listed and not tracker.locked and window.start_seconds > listed.start_seconds + POINT_SEARCH_SECONDS:
            break
        del window, frames  # the decoder then writes to memory that is still in the CPU's cache
    if listed and previous and not tracker.locked:
        raise ClipError("no_face_at_point", "no face at ({:.2f}, {:.2f}) in the first second".format(*listed.point_xy))
    if shot:
        yield shot


def could_speak(track: int, motions: Mapping[int, Motion]) -> bool:
    """Tell whether a face is worth cropping in a window: it is alone, or its lips move."""
    return len(motions) == 1 or bool(motions[track].lip_steps.std() >= _MOVING_LIPS)


def _last_cut(frames: list[Frame]) -> int | None:
    resized = [at for at in range(1, len(frames)) if frames[at].size_px != frames[at - 1].size_px]
    if resized or len(frames) < 2:
        return max(resized, default=None)
    return last_cut([frame.thumbnail for frame in frames])


def _a_face_stays(tracker: FaceTracker, frames: list[Frame], shape: ChunkShape) -> bool:
    """Drop the tracks that a cut ends, and tell whether any is left.

    A new slide or caption, or a cut in one panel, changes the frame but does not end the shot for the faces that stay.
    """
    for track in list(tracker.tracks):
        in_view = frames[0].seconds - track.seen_seconds < shape.seconds and frames[0].size_px == frames[-1].size_px
        if not in_view or face_jumps(views := _grey_crops(track, frames)) or dissolves(views):
            tracker.drop(track)
    tracker.search_afresh()
    return bool(tracker.tracks) and not tracker.has_lost_its_face


def _grey_crops(track: Track, frames: list[Frame]) -> GreyCrops:
    box = track.face.crop_box_px()
    return np.array([frame.grey_view(box, GREY_CROP_PX) for frame in frames])


def _listed_frames(frames: list[Frame], listed: Segment | None) -> list[Frame]:
    """Keep the frames that lie in the listed segment's first second."""
    return [one for one in frames if listed and -0.02 <= one.seconds - listed.start_seconds <= POINT_SEARCH_SECONDS]


def _seek_point(tracker: FaceTracker, frames: list[Frame], listed: Segment | None) -> None:
    for frame in _listed_frames(frames, listed):
        if listed and not tracker.locked:
            tracker.lock_on(frame, listed.point_xy)


def _observe(
    window: Window,
    previous: Frame | None,
    tracker: FaceTracker,
    listed: Segment | None,
    max_pose_std: float,
    shape: ChunkShape,
) -> WindowFeatures:
    frames = [frame for frame in window.frames if frame]
    target = window.frames[shape.middle_frame]
    features = WindowFeatures(
        window.index, window.audio, window.audio_error or ("picture_missing" if len(frames) < shape.frames else None)
    )
    inside = _listed_frames(frames, listed)
    _seek_point(tracker, inside[:1] + [frame for frame in inside[1:] if frame is target], listed)
    tracks = tracker.follow(target) if target and (tracker.locked or not listed) else []
    if not listed:
        features.face_sizes_px = {track.number: track.place.size_px for track in tracks}
        features.face_sizes_px |= {0: max(tracker.unfollowed_px)} if tracker.unfollowed_px else {}
    motions = features.motions
    watched = [previous, *frames] if previous else frames
    for track in tracks:
        if face_jumps(views := _grey_crops(track, watched)):
            tracker.drop(track)
        elif len(frames) == shape.frames:
            motions[track.number] = Motion(views, track.face, continues=bool(previous))
    if not motions:
        features.error = features.error or ("shot_cut" if tracks else "face_lost" if tracker.tracks else "no_face")
    for track in tracks:
        if not target or track.number not in motions:
            continue
        speaking = could_speak(track.number, motions)
        rough = motions[track.number].rough_pose_std
        track.resting = not speaking and rough < _RESTING
        is_cropped = speaking and not features.error and tracker.look_again(track, target)
        tracker.check_against_flow(track, target, motions[track.number].head_steps_px)
        if is_cropped and track in tracker.tracks:
            box = track.face.crop_box_px()
            may_be_stable = shape.stability == "rotation" or rough <= _SURELY_UNSTABLE * max_pose_std
            cutouts = _cutouts(frames, box, shape.crop_px) if may_be_stable else []
            features.face_crops[track.number] = FaceCrop(box, frames[0].size_px, rough, cutouts)
    return features


def _cutouts(frames: list[Frame], box: Box, side_px: int) -> list[Cutout]:
    return [frame.cutout(box, side_px, side_px).detached() for frame in frames]
