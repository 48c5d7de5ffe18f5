"""Reads the paper's four benchmarks in their own layouts, and turns their gaze to our axes."""

import functools
import re
from pathlib import Path

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Box, Floats
from avgaze.labelers.geometry import degrees_between, gaze_from_angles, rotation_to_ray, unit
from avgaze.trainer.benchmarks.samples import Benchmark, Sample, by_person, listed_frames, window

# Gaze360's x points to the image's left and its y up. Its z runs along the ray to the eyes, as a crop's does.
_GAZE360_TO_OUR_AXES = np.array([-1, -1, 1])
# Among the numbers that follow an image's name in MPIIFaceGaze's lists.
_LANDMARKS, _FACE_CENTRE, _GAZE_TARGET = slice(2, 14), slice(20, 23), slice(23, 26)
CAVE_FOLDS = 5
_CAVE_NAME = re.compile(r"(?P<person>\d{4})_2m_-?\d+P_(?P<up>-?\d+)V_(?P<right>-?\d+)H\.(jpe?g|png)", re.I)
DGW_ZONES = 9
_DGW_SPLITS = ("train", "val", "test")
_DGW_NAME = re.compile(r"(?P<recording>(?P<person>Sub\d+)_vid_?\d+)_frame(?P<frame>\d+)(?P<cropped>_face)?\.png", re.I)


def read_gaze360(folder: Path) -> Benchmark:
    """Read Gaze360 (Kellnhofer et al. 2019): `train.txt`, `test.txt` and the head crops under `imgs/`."""
    if not all((folder / name).exists() for name in ("train.txt", "test.txt", "imgs")):
        raise UserError(
            f"{folder} is not Gaze360: it needs imgs/, and train.txt and test.txt from the data set's code repository."
        )

    @functools.cache  # each frame is in many windows
    def frame(track: Path, number: int) -> Path | None:
        path = track / f"{number:06d}.jpg"
        return path if path.is_file() else None

    samples, is_test = [], []
    for listing in ("train.txt", "test.txt"):
        for image, gaze in listed_frames(folder / listing, folder / "imgs", 3):
            if not image.stem.isdecimal() or frame(image.parent, int(image.stem)) != image:
                raise UserError(f"{folder / listing} names {image.name}, and Gaze360's frames are like 000131.jpg.")
            frames = window(int(image.stem), functools.partial(frame, image.parent))
            # A person's number is unique only within a recording, so the whole folder names them.
            samples.append(Sample(frames, image.parent.as_posix(), unit(gaze * _GAZE360_TO_OUR_AXES)))
            is_test.append(listing == "test.txt")
    test = np.array(is_test, bool)
    off_lens = degrees_between(np.reshape([sample.target for sample in samples], (-1, 3)), [0, 0, -1])
    subsets = {"all": off_lens <= 180, "front 180°": off_lens <= 90, "front facing": off_lens <= 20}
    return Benchmark("Gaze360", samples, [(~test, test)], subsets)


def read_mpii(folder: Path) -> Benchmark:
    """Read MPIIFaceGaze (Zhang et al. 2017): folders `p00` to `p14`, each with its list `pNN.txt`."""
    listings = sorted(folder.glob("p[0-9][0-9]/p[0-9][0-9].txt"))
    if not listings:
        raise UserError(f"{folder} is not MPIIFaceGaze: it holds no list such as p00/p00.txt.")
    samples = [
        Sample((frame,), listing.stem, _gaze(values[_FACE_CENTRE], values[_GAZE_TARGET]), _face_box(values[_LANDMARKS]))
        for listing in listings
        for frame, values in listed_frames(listing, listing.parent, _GAZE_TARGET.stop)
    ]
    return by_person("MPIIFaceGaze", samples, folds=None)


def _gaze(face_centre: Floats, target: Floats) -> Floats:
    """The set's axes are ours, but its camera does not point at the face as a crop's does."""
    return rotation_to_ray(face_centre).T @ unit(target - face_centre)


def _face_box(landmarks: Floats) -> Box:
    """From four eye corners and two mouth corners. Brow to chin is about twice as far as eyes to mouth."""
    points = landmarks.reshape(6, 2)
    eyes, mouth = points[:4].mean(0), points[4:].mean(0)
    centre, half = eyes + 0.7 * (mouth - eyes), np.linalg.norm(mouth - eyes)
    return (*(centre - half).tolist(), *(centre + half).tolist())


def read_cave(folder: Path) -> Benchmark:
    """Read Columbia Gaze, or CAVE (Smith et al. 2013): images named like `0001_2m_-15P_10V_5H.jpg`, at any depth."""
    samples = [
        # V and H are relative to the camera, so the head's turn P is not added. H is positive to the image's right.
        Sample((path,), name["person"], gaze_from_angles([int(name["up"]), -int(name["right"])]))
        for path in sorted(folder.rglob("*"))
        if (name := _CAVE_NAME.fullmatch(path.name))
    ]
    if not samples:
        raise UserError(f"{folder} is not CAVE: it holds no picture named like 0001_2m_0P_0V_0H.jpg.")
    return by_person("CAVE", samples, CAVE_FOLDS)


def read_dgw(folder: Path) -> Benchmark:
    """Read Driver Gaze in the Wild (Ghosh et al. 2021): `train/ZONE/`, `val/ZONE/`, and any `test/ZONE/`."""
    samples, splits = [], []
    for split in _DGW_SPLITS:
        for zone in range(DGW_ZONES):
            found = _read_zone(folder / split / str(zone + 1), zone)
            samples += found
            splits += [split] * len(found)
    if not {"train", "val"} <= set(splits):
        raise UserError(f"{folder} is not DGW: it needs pictures such as train/1/Sub27_vid_1_frame23.png, and in val/.")
    train, val, test = (np.array(splits) == split for split in _DGW_SPLITS)
    if silent := sum(not sample.audio for sample in samples):
        note = f"Sound was not evaluated: {silent} of {len(samples)} pictures have no .wav of the same name."
    else:
        note = "DGW's drivers speak the zone's number, so the sound leaks the label: its figures say nothing of gaze."
    return Benchmark("DGW", samples, [(train, ~train)], {"val": val, "test": test}, has_zones=True, notes=[note])


def _read_zone(folder: Path, zone: int) -> list[Sample]:
    recordings: dict[tuple[str, str], dict[int, Path]] = {}
    for path in sorted(folder.glob("[!.]*.[pP][nN][gG]")):
        if not (name := _DGW_NAME.fullmatch(path.name)):
            raise UserError(f"{path} is not named as DGW's pictures are, like Sub27_vid_1_frame23.png.")
        frames = recordings.setdefault((name["person"], name["recording"]), {})
        frames.setdefault(int(name["frame"]), path)  # a whole frame sorts before its own face crop, and wins
    return [
        Sample(window(number, frames.get), person, np.eye(DGW_ZONES)[zone], audio=_audio_of(path))
        for (person, _), frames in recordings.items()
        for number, path in frames.items()
    ]


def _audio_of(frame: Path) -> Path | None:
    audio = frame.with_suffix(".wav")
    return audio if audio.is_file() else None


READERS = {"gaze360": read_gaze360, "mpii": read_mpii, "cave": read_cave, "dgw": read_dgw}
