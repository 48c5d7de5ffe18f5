"""Fits and measures the speaker rule: python benchmarks/speaker.py [--write] VIDEO...

Each video must show one speaker with their own voice. Videos of one person share what stands before the last "_" of
their names if they start with --same-person's prefix. Every figure is for people who were left out of the fit.
With --write, the weights that all the videos give are written to pipeline/extract/av_sync_weights.py.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from avgaze.labelers.embedded import load_embedded
from avgaze.pipeline.chunk import PAPER_SHAPE, SAMPLE_RATE_HZ
from avgaze.pipeline.extract import av_sync_weights
from avgaze.pipeline.extract.active_speaker import mouth_steps, speakers
from avgaze.pipeline.extract.av_sync import (
    COMPONENT_SHARES,
    IN_STEP,
    LAGS_FRAMES,
    Projection,
    mouth_signals,
    sound_signals,
)
from avgaze.pipeline.extract.shots import WindowFeatures, could_speak, track_shots
from avgaze.pipeline.extract.speech import measure_sound
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows

MOUTH_RIDGE, SOUND_RIDGE = 0.5, 0.1
SHOT_WINDOWS = {"1.4 s": 5, "2.8 s": 10, "4.8 s": 17}


@dataclass
class Speaker:
    person: str
    windows: list[WindowFeatures]  # of the longest shot, with the main face alone as track 1

    @property
    def audio(self):
        return np.nan_to_num(np.concatenate([window.audio for window in self.windows]))


def read_speaker(path, person, labelers):
    info = probe(path)
    windows = read_windows(Footage(path, ""), info, PAPER_SHAPE.windows_within(0, info.duration_seconds))
    shot = max(track_shots(windows, labelers, max_pose_std=0), key=len)
    [(track, _)] = Counter(track for window in shot for track in window.motions).most_common(1)
    motions = [{1: window.motions[track]} if track in window.motions else {} for window in shot]
    return Speaker(person, [WindowFeatures(w.index, w.audio, motions=m) for w, m in zip(shot, motions, strict=True)])


def fit(everyone):
    """Ridge canonical correlation analysis, in turns with finding the offset of each video's sound."""
    mouths = [mouth_signals(mouth_steps([window.motions.get(1) for window in one.windows])) for one in everyone]
    voices = [sound_signals(measure_sound(one.audio)) for one in everyone]
    lags = [0] * len(everyone)
    for _ in range(3):
        # A long video counts for more than a short one, but not in proportion.
        x = np.vstack([mouth / len(mouth) ** 0.25 for mouth in mouths])
        y = np.vstack([np.roll(voice, -lag, 0) / len(voice) ** 0.25 for voice, lag in zip(voices, lags, strict=True)])
        from_x, from_y = whitening(x, MOUTH_RIDGE), whitening(y, SOUND_RIDGE)
        left, _, right = np.linalg.svd(from_x.T @ x.T @ y @ from_y)
        a, b = (from_x @ left)[:, : len(COMPONENT_SHARES)], (from_y @ right.T)[:, : len(COMPONENT_SHARES)]
        lags = [
            max(
                LAGS_FRAMES[IN_STEP],
                key=lambda lag: (mouth @ a * (np.roll(voice, -lag, 0) @ b)).sum(0) @ COMPONENT_SHARES,
            )
            for mouth, voice in zip(mouths, voices, strict=True)
        ]
    return Projection(a / abs(a).max(0), b / abs(b).max(0))


def whitening(samples, ridge):
    scales = np.sqrt((samples**2).mean(0))
    values, vectors = np.linalg.eigh((samples / scales).T @ (samples / scales) / len(samples))
    return vectors / np.sqrt(values + ridge) / scales[:, None]


def taken(faces, audio, projection):
    """Run the rule on these faces side by side under this sound. Returns the face taken in each window, or 0."""
    shot = []
    for windows, samples in zip(zip(*faces, strict=True), audio.reshape(len(faces[0]), -1), strict=True):
        motions = {face: window.motions[1] for face, window in enumerate(windows, 1) if window.motions}
        crops = {face: face for face in motions if could_speak(face, motions)}
        sizes = dict.fromkeys(motions, 100.0)
        shot.append(replace(windows[0], audio=samples, motions=motions, face_crops=crops, face_sizes_px=sizes))
    return [0 if choice.reason else choice.face_crop for choice in speakers(shot, True, projection)]


def shots_of(speaker, count):
    for start in range(0, len(speaker.windows) - count + 1, count):
        windows = speaker.windows[start : start + count]
        if sum(bool(window.motions) for window in windows) > count / 2:
            yield windows, speaker.audio.reshape(len(speaker.windows), -1)[start : start + count].ravel()


def voices_of(everyone, person, samples):
    """Stretches of the others' speech, from three places in each video that is long enough."""
    others = [one.audio for one in everyone if one.person != person and len(one.audio) >= samples]
    return [np.roll(audio, -(len(audio) * third // 3))[:samples] for audio in others for third in range(3)]


def measure(everyone, count, projections):
    """Return, for each case, the share of windows that are kept: the mean over videos."""
    shares, random, half = defaultdict(list), np.random.default_rng(0), count // 2
    for speaker in everyone:
        kept, projection = defaultdict(list), projections[speaker.person]
        strangers = [next(shots_of(one, count), None) for one in everyone if one.person != speaker.person]
        for windows, audio in shots_of(speaker, count):
            seconds = np.arange(len(audio)) / SAMPLE_RATE_HZ
            sounds = [
                ("own voice", audio),
                *((f"{ms} ms late", np.pad(audio, (ms * 16, 0))[: len(audio)]) for ms in (200, 300)),
                ("300 ms early", np.pad(audio, (0, 4800))[4800:]),
                ("tone or hiss", 3000 * np.sin(2 * np.pi * 440 * seconds)),
                ("tone or hiss", random.normal(0, 1000, len(audio))),
                *(("another's voice", voice) for voice in voices_of(everyone, speaker.person, len(audio))),
            ]
            for case, sound in sounds:
                kept[case] += [face == 1 for face in taken([windows], sound, projection)]
            for other, voice in filter(None, strangers):
                faces = taken([windows, other], audio, projection)
                kept["of two talkers, the right one"] += [face == 1 for face in faces]
                kept["of two talkers, the wrong one"] += [face == 2 for face in faces]
                turn = half * PAPER_SHAPE.samples
                in_turns = np.r_[audio[:turn], voice[turn:] * audio.std() / voice.std()]
                heard, faces = [1] * half + [2] * (count - half), taken([windows, other], in_turns, projection)
                kept["two talkers in turns, the right one"] += np.equal(faces, heard).tolist()
                kept["two talkers in turns, the wrong one"] += np.equal(faces, np.subtract(3, heard)).tolist()
                kept["another's voice from halfway"] += [
                    face == 1 for face in taken([windows], in_turns, projection)[half:]
                ]
        for case, flags in kept.items():
            shares[case].append(np.mean(flags))
    return shares


def write_weights(projection, everyone):
    people, seconds = (
        len({one.person for one in everyone}),
        sum(len(one.windows) for one in everyone) * PAPER_SHAPE.frames / 25,
    )
    lines = [f'"""Written by benchmarks/speaker.py, from {seconds:.0f} s of speech by {people} people."""', ""]
    for name, weights in (("MOUTH", projection.mouth), ("SOUND", projection.sound)):
        lines += [f"{name} = [", *(f"    {row}," for row in weights.round(3).tolist()), "]"]
    Path(av_sync_weights.__file__).write_text("\n".join(lines) + "\n")


def report(everyone):
    projections = {one.person: fit([other for other in everyone if other.person != one.person]) for one in everyone}
    for length, count in SHOT_WINDOWS.items():
        shares = measure(everyone, count, projections)
        print(f"Shots of {length}, from {len(shares['own voice'])} videos:")
        for case, values in shares.items():
            print(f"  {case}: {np.mean(values):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--same-person", metavar="PREFIX")
    parser.add_argument("--write", action="store_true")
    arguments, labelers = parser.parse_args(), load_embedded(None)
    everyone = []
    for path in arguments.videos:
        shares_person = arguments.same_person and path.stem.startswith(arguments.same_person)
        everyone.append(read_speaker(path, path.stem.rpartition("_")[0] if shares_person else path.stem, labelers))
    if arguments.write:
        write_weights(fit(everyone), everyone)
    report(everyone)


if __name__ == "__main__":
    main()
