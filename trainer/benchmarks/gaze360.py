"""Gaze360 (Kellnhofer et al. 2019): `train.txt`, `test.txt` and the head crops under `imgs/`."""

import functools
from pathlib import Path

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between, unit
from avgaze.trainer.benchmarks.samples import Benchmark, Sample, listed_frames, window

# Its x points to the image's left and its y up. Its z runs along the ray to the eyes, as a crop's does.
_TO_OUR_AXES = np.array([-1, -1, 1])


def read_gaze360(folder: Path) -> Benchmark:
    if not all((folder / name).exists() for name in ("train.txt", "test.txt", "imgs")):
        raise UserError(
            f"{folder} is not Gaze360: it needs imgs/, and train.txt and test.txt from the data set's code repository."
        )

    @functools.cache  # each frame is in seven windows
    def frame(track: Path, number: int) -> Path | None:
        path = track / f"{number:06d}.jpg"
        return path if path.is_file() else None

    samples, is_test = [], []
    for listing in ("train.txt", "test.txt"):
        for picture, gaze in listed_frames(folder / listing, folder / "imgs", 3):
            if not picture.stem.isdecimal() or frame(picture.parent, int(picture.stem)) != picture:
                raise UserError(f"{folder / listing} names {picture.name}, and Gaze360's frames are like 000131.jpg.")
            frames = window(int(picture.stem), functools.partial(frame, picture.parent))
            # A person's number is unique only within a recording, so the whole folder names them.
            samples.append(Sample(frames, picture.parent.as_posix(), unit(gaze * _TO_OUR_AXES)))
            is_test.append(listing == "test.txt")
    test = np.array(is_test, bool)
    off_lens = degrees_between(np.reshape([sample.target for sample in samples], (-1, 3)), [0, 0, -1])
    subsets = {"all": off_lens <= 180, "front 180°": off_lens <= 90, "front facing": off_lens <= 20}
    return Benchmark("Gaze360", samples, [(~test, test)], subsets)
