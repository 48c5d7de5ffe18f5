"""MPIIFaceGaze (Zhang et al. 2017): folders `p00` to `p14`, each with its list `pNN.txt`."""

from pathlib import Path

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Box, Floats
from avgaze.labelers.geometry import rotation_to_ray, unit
from avgaze.trainer.benchmarks.samples import Benchmark, Sample, by_person, listed_frames

# Among the numbers that follow the picture's name.
_LANDMARKS, _FACE_CENTRE, _GAZE_TARGET = slice(2, 14), slice(20, 23), slice(23, 26)


def read_mpii(folder: Path) -> Benchmark:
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
