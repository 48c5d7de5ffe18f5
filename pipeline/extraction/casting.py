"""Choosing, for each window of a shot, whose face goes with the sound."""

from collections.abc import Iterator

import numpy as np

from pipeline.chunk import FRAMES
from pipeline.extraction.shots import Moment, Sighting
from pipeline.extraction.speaker import PEER_SIZE_SHARE, is_speaker, loudness, weigh

_NEAR_WINDOWS = 2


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

    def company(at: int, track: int) -> int:
        """The most faces seen at once that could be the speaker in this face's place.

        A peer counts for the whole shot, since a speaker who turns away is lost for seconds on end. Someone far
        smaller is a passer-by, and counts only while near in time.
        """
        peers = sizes_px > PEER_SIZE_SHARE * shot[at].face_sizes_px.get(track, 0)
        near = sizes_px[max(0, at - _NEAR_WINDOWS) : at + _NEAR_WINDOWS + 1] > 0
        return max(peers.sum(1).max(), near.sum(1).max())

    for at, moment in enumerate(shot):
        chosen = [
            track
            for track in moment.sightings
            if is_speaker(
                evidence[track][at],
                [evidence[rival][at] for rival in moment.lip_steps if rival != track],
                unseen_rival=company(at, track) > len(moment.lip_steps),
            )
        ]
        if len(chosen) == 1:
            yield moment, moment.sightings[chosen[0]], evidence[chosen[0]][at].av_score
        else:
            yield moment, None, 0.0
