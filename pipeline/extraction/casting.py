"""Choosing, for each window of a shot, whose face goes with the sound."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from pipeline.chunk import FRAMES
from pipeline.extraction.shots import Moment, Sighting
from pipeline.extraction.speaker import PEER_SIZE_SHARE, is_speaker, is_talking, loudness, weigh

_BACKGROUND_WINS = 5  # windows; a small face's flow is noisy, and fits the sound for a moment by chance


def speakers(shot: list[Moment]) -> Iterator[tuple[Moment, Sighting | None, float]]:
    """Each moment, with the sighting of whoever clearly speaks in it and that face's audio-visual score."""
    loud, unseen = loudness(np.concatenate([moment.sound for moment in shot])), np.full(FRAMES, np.nan)
    evidence = {
        track: weigh(np.concatenate([moment.lip_steps.get(track, unseen) for moment in shot]), loud)
        for track in {track for moment in shot for track in moment.lip_steps}
    }
    sizes_px = np.zeros((len(shot), max(len(moment.face_sizes_px) for moment in shot)))
    for at, moment in enumerate(shot):
        sizes_px[at, : len(moment.face_sizes_px)] = list(moment.face_sizes_px.values())

    anyone_else = ((sizes_px > 0).sum(1) > 1).any()

    def speaks(at: int, track: int) -> bool:
        moment, face = shot[at], evidence[track][at]
        # Everyone counts for the whole shot, since a speaker who turns away is lost for seconds on end.
        if anyone_else and not is_talking(face):
            return False
        peers = (sizes_px > PEER_SIZE_SHARE * moment.face_sizes_px.get(track, 0)).sum(1).max()
        rivals = [evidence[rival][at] for rival in moment.lip_steps if rival != track]
        return is_speaker(face, rivals, unseen_rival=peers > len(moment.lip_steps))

    chosen = [[track for track in moment.sightings if speaks(at, track)] for at, moment in enumerate(shot)]
    wins = Counter(itertools.chain(*chosen))
    for at, (moment, tracks) in enumerate(zip(shot, chosen, strict=True)):
        if len(tracks) == 1:
            [track] = tracks
            in_background = moment.face_sizes_px.get(track, 0) < PEER_SIZE_SHARE * sizes_px[at].max(initial=0)
            if not in_background or wins[track] >= _BACKGROUND_WINS:
                yield moment, moment.sightings[track], evidence[track][at].av_score
                continue
        yield moment, None, 0.0
