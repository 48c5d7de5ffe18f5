"""Choosing the active speaker in each window of a shot."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from avgaze.pipeline.chunk import FRAMES
from avgaze.pipeline.extract.shots import FaceCrop, WindowFeatures
from avgaze.pipeline.extract.speaker import PEER_SIZE_SHARE, av_sync_score, is_speaker, is_talking, loudness

_BACKGROUND_WINS = 5  # windows; a small face's flow is noisy, and can briefly fit the audio by chance


def speakers(shot: list[WindowFeatures]) -> Iterator[tuple[WindowFeatures, FaceCrop | None, float]]:
    """Yield each window with the face crop of whoever clearly speaks in it, or None, and that face's `av_score`."""
    loud, unseen = loudness(np.concatenate([features.audio for features in shot])), np.full(FRAMES, np.nan)
    evidence = {
        track: av_sync_score(np.concatenate([features.lip_steps.get(track, unseen) for features in shot]), loud)
        for track in {track for features in shot for track in features.lip_steps}
    }
    sizes_px = np.zeros((len(shot), max(len(features.face_sizes_px) for features in shot)))
    for at, features in enumerate(shot):
        sizes_px[at, : len(features.face_sizes_px)] = list(features.face_sizes_px.values())

    anyone_else = ((sizes_px > 0).sum(1) > 1).any()

    def speaks(at: int, track: int) -> bool:
        features, face = shot[at], evidence[track][at]
        # Everyone counts for the whole shot, since a speaker who turns away is lost for seconds on end.
        if anyone_else and not is_talking(face):
            return False
        peers = (sizes_px > PEER_SIZE_SHARE * features.face_sizes_px.get(track, 0)).sum(1).max()
        rivals = [evidence[rival][at] for rival in features.lip_steps if rival != track]
        return is_speaker(face, rivals, unseen_rival=peers > len(features.lip_steps))

    chosen = [[track for track in features.face_crops if speaks(at, track)] for at, features in enumerate(shot)]
    wins = Counter(itertools.chain(*chosen))
    for at, (features, tracks) in enumerate(zip(shot, chosen, strict=True)):
        if len(tracks) == 1:
            [track] = tracks
            in_background = features.face_sizes_px.get(track, 0) < PEER_SIZE_SHARE * sizes_px[at].max(initial=0)
            if not in_background or wins[track] >= _BACKGROUND_WINS:
                yield features, features.face_crops[track], evidence[track][at].av_score
                continue
        yield features, None, 0.0
