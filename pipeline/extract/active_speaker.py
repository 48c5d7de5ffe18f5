"""Choosing, in each window of a shot, the live face whose own voice is heard."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads ndimage on first use, so that a driver never does
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.pipeline.chunk import FRAME_SAMPLES
from avgaze.pipeline.extract.av_sync import FITTED, Evidence, Projection, weigh_evidence
from avgaze.pipeline.extract.motion import MOUTH_FEATURES, Motion
from avgaze.pipeline.extract.shots import FaceCrop, WindowFeatures
from avgaze.pipeline.extract.speech import Sound, measure_sound
from avgaze.pipeline.extract.tracking import PEER_SIZE_SHARE

_MIN_ODDS = 2.0
_SURE_ODDS = 20
_MIN_LOCAL = -0.5  # the evidence around a window may not speak against it by more
_LOCAL_LEAD = 2.0  # over anyone else who speaks in the shot
_EVER_SPEAKS = 0.3
_LEAD = 5  # times the odds of all others together
_BACKGROUND_ODDS = 0.1  # before any evidence
_REPEAT_LEVELS = 0.12  # a codec refines a frozen picture by less than this a frame
_REFRESH_LEVELS = 1.0  # and a keyframe by less than this
_FROZEN_FRAMES = 6  # video of 5 frames a second repeats each four times
_SYLLABLE_FRAMES = 7
_PAUSE_FRAMES = 35
_VOICED_SHARE = 0.3


@dataclass(frozen=True)
class Choice:
    """The face to take in one window, or the reason why there is none."""

    features: WindowFeatures
    face_crop: FaceCrop | None  # of a dropped window too, if it has one to show
    reason: str | None = None
    av_score: float = 0.0
    is_sure: bool = True  # enough so to stand in a video that is mostly dubbed


def speakers(
    shot: list[WindowFeatures], speaker_check: bool = True, projection: Projection = FITTED
) -> Iterator[Choice]:
    """Yield a choice for each window. Without `speaker_check`, a lone face is taken whatever it does."""
    sound = measure_sound(np.concatenate([features.audio for features in shot]), len(shot[0].audio) // FRAME_SAMPLES)
    tracks = sorted({track for features in shot for track in features.motions})
    motions = {track: [features.motions.get(track) for features in shot] for track in tracks}
    still = {track: _still_windows(motions[track], sound) for track in tracks}
    # A freeze says nothing of a lone face's voice. Among several faces, stillness marks a listener.
    ignored = still if len(tracks) == 1 else {}
    evidence = {
        track: weigh_evidence(mouth_steps(motions[track], ignored.get(track)), sound, projection) for track in tracks
    }
    talkers = {track for track in tracks if evidence[track].speaking.max() > _EVER_SPEAKS}
    # Everyone counts for the whole shot, since a speaker who turns away is lost for seconds on end.
    sizes_px = np.zeros((len(shot), max(len(features.face_sizes_px) for features in shot)))
    for at, features in enumerate(shot):
        sizes_px[at, : len(features.face_sizes_px)] = list(features.face_sizes_px.values())

    for at, features in enumerate(shot):
        if features.error or not features.motions:
            yield Choice(features, None, features.error or "face_lost")
            continue
        odds = {track: _odds(evidence[track], at, features, track) * ~still[track][at] for track in features.motions}
        track = max(odds, key=odds.__getitem__)
        peers = (sizes_px > PEER_SIZE_SHARE * features.face_sizes_px.get(track, 0)).sum(1).max(initial=0)
        unseen_peers = max(0, peers - len(odds))
        is_alone = len(odds) == 1 and not unseen_peers
        rivals = sum(odds.values()) - odds[track] + unseen_peers
        local = evidence[track].local[at]
        leads = all(local >= evidence[other].local[at] + _LOCAL_LEAD for other in talkers & odds.keys() - {track})
        if is_alone and not speaker_check:
            reason = None
        elif still[track][at]:
            reason = "still_picture"
        elif not sound.near_speech[at]:
            reason = "no_speech"
        elif odds[track] >= max(_MIN_ODDS, _LEAD * rivals) and local >= _MIN_LOCAL and leads:
            reason = None if track in features.face_crops else "speaker_unclear"
        elif any(evidence[face].out_of_step[at] > 0.5 for face in odds):
            reason = "out_of_step"
        else:
            reason = "other_voice" if is_alone else "speaker_unclear"
        is_sure = odds[track] >= _SURE_ODDS or not speaker_check
        yield Choice(features, features.face_crops.get(track), reason, float(evidence[track].av_score[at]), is_sure)


def mouth_steps(motions: Sequence[Motion | None], still: NDArray[np.bool_] | None = None) -> Floats:
    """Join a track's windows into one row a frame, which is NaN where the face is not seen or is a still picture."""
    unseen = np.full_like(next(filter(None, motions)).mouth_steps, np.nan)
    steps = np.array([motion.mouth_steps if motion else unseen for motion in motions])
    if still is not None:
        steps[still] = np.nan
    return steps.reshape(-1, MOUTH_FEATURES)


def _odds(evidence: Evidence, at: int, features: WindowFeatures, track: int) -> float:
    sizes_px = features.face_sizes_px
    in_background = sizes_px.get(track, 0) < PEER_SIZE_SHARE * max(sizes_px.values(), default=0)
    speaking = float(evidence.speaking[at])
    return speaking / max(1 - speaking, 1e-9) * (_BACKGROUND_ODDS if in_background else 1)


def _still_windows(motions: list[Motion | None], sound: Sound) -> NDArray[np.bool_]:
    """Mark the windows that show a frozen picture or a photo, wholly or in part."""
    frames = sound.window_frames
    changes = np.concatenate([motion.change_levels if motion else np.full(frames, np.inf) for motion in motions])
    rigid = np.array([bool(motion and motion.is_rigid) for motion in motions])
    # A live face can be motionless through a short pause, but not as it speaks.
    is_voiced = sound.loud_share > _VOICED_SHARE
    mostly_repeats = scipy.ndimage.uniform_filter1d((changes < _REPEAT_LEVELS).astype(float), _FROZEN_FRAMES + 1) > 0.7
    frozen = scipy.ndimage.binary_opening(
        mostly_repeats & (changes < _REFRESH_LEVELS) | (changes < _REPEAT_LEVELS), np.ones(_FROZEN_FRAMES)
    )

    def lasting(flags: NDArray[np.bool_], least_frames: int) -> NDArray[np.bool_]:
        return scipy.ndimage.binary_opening(flags, np.ones(math.ceil(least_frames / frames)))

    voiced = lasting(rigid & is_voiced, _SYLLABLE_FRAMES)
    photo = lasting(voiced, 2 * _SYLLABLE_FRAMES)
    # The windows on each side hold the start of the freeze and the jump that ends it.
    return (
        (frozen.reshape(-1, frames).sum(1) > 1)
        | voiced
        | lasting(rigid, _PAUSE_FRAMES)
        | scipy.ndimage.binary_dilation(photo)
    )
