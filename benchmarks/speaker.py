"""How well lips tell who speaks: python benchmarks/speaker.py VIDEO...

Each video must show one speaker. Every pair of them is put side by side, as measurements, under the first one's voice.
"""

import itertools
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from avgaze.labelers.embedded import load_embedded
from avgaze.pipeline.chunk import FRAMES
from avgaze.pipeline.extract.shots import track_shots
from avgaze.pipeline.extract.speaker import Evidence, av_sync_score, could_speak, is_speaker, loudness
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows, windows_within


def lips_and_voice(path, labelers):
    info = probe(path)
    windows = read_windows(Footage(path, ""), info, windows_within(0, info.duration_seconds))
    shot = max(track_shots(windows, labelers), key=len)
    [(track, _)] = Counter(track for features in shot for track in features.lip_steps).most_common(1)
    lips = np.concatenate([features.lip_steps.get(track, np.full(FRAMES, np.nan)) for features in shot])
    return lips, loudness(np.concatenate([features.audio for features in shot]))


def main(paths):
    labelers, counts, scores = load_embedded(None), Counter(), []
    speakers = [lips_and_voice(Path(path), labelers) for path in paths]
    for (own, voice), (other, _) in itertools.permutations(speakers, 2):
        frames = min(len(own), len(other))
        lips = own[:frames], other[:frames]
        for window, (right, wrong) in enumerate(
            zip(*(av_sync_score(one, voice[:frames]) for one in lips), strict=True)
        ):
            steps = {face: np.nan_to_num(one[window * FRAMES :][:FRAMES]) for face, one in enumerate(lips)}
            sizes, silent = {0: 1, 1: 1}, steps | {1: np.zeros(FRAMES)}
            counts["the right face"] += could_speak(0, steps, sizes) and is_speaker(right, [wrong], False)
            counts["the wrong face"] += could_speak(1, steps, sizes) and is_speaker(wrong, [right], False)
            beside_still = could_speak(0, silent, sizes) and is_speaker(right, [Evidence(0, 0, 0)], False)
            counts["the right face, beside a still one"] += beside_still
            scores.append((right.av_score, wrong.av_score))
    print("Median av_score: {:.2f} with its own voice, {:.2f} with another's".format(*np.median(scores, axis=0)))
    for what, count in counts.items():
        print(f"Takes {what}: {count / len(scores):.1%} of {len(scores)} windows")


if __name__ == "__main__":
    main(sys.argv[1:])
