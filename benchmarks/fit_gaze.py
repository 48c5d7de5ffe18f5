"""Fits the constants of the gaze labelers and of gaze_confidence, and scores them on people left out of the fit.

Usage: python benchmarks/fit_gaze.py STRIPS.csv FACES.csv VIDEO... [--weights DIR]

The tables are those of `avgaze label`, with boxes and true gaze: Columbia Gaze's strips, and whole faces. A file's name
begins with its person, as in 0002_, person01 or tablet. Everyone in the videos is taken to address the lens:
the constants in the source come from 12 videos with 16 such speakers, five of them from GRID.
The gaps between the eyes and to the mirror image come from the gains now in the source,
so paste new gains in and run it once more.
"""

import argparse
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import av
import cv2
import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls

from avgaze.labelers.accurate import gaze as blend
from avgaze.labelers.accurate.weights import INTEL_GAZE
from avgaze.labelers.embedded import iris_gaze, load_embedded
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.faces import Floats, Image, Region
from avgaze.labelers.gaze import MIN_GAZE_FACE_PX, find_doubts, landmark_flaws
from avgaze.labelers.geometry import degrees_between, gaze_from_angles, head_direction
from avgaze.labelers.labelling import find_head_pose, find_landmarks, flatten
from avgaze.labelers.refining import refine_landmarks, search
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg
from avgaze.pipeline.stills.images import read_image
from avgaze.pipeline.stills.inputs import list_stills

FOLDS = 9
RIDGE = 1e-3
# A video's truth is only assumed, and a shrunk copy repeats its photo.
WEIGHTS = {"strips": 1, "whole faces": 1, "videos": 0.5, "shrunk": 0.3}
MOST_WEIGHT_A_PERSON = 45


class Sample(NamedTuple):
    kind: str
    person: str
    crop: Image
    face_px: float
    gaze: Floats


def stored(image: Image, box: tuple[float, float, float, float]) -> Image:
    return decode_jpeg(encode_jpeg(crop_image(image, box)))


def photos(labelers: Labelers, table: Path, kind: str) -> Iterator[Sample]:
    for still in list_stills([table]):
        person = re.match(r"\d{4}|person\d\d|[a-z]+", still.path.name)
        assert person and still.box_px and still.true_gaze_deg, still.name
        [face] = search(labelers.landmarks, [image := read_image(still.path)], [Region(still.box_px)])
        crop = stored(image, face.crop_box_px())
        yield Sample(kind, person[0], crop, face.brow_to_chin_px, gaze_from_angles(still.true_gaze_deg))


def speakers(labelers: Labelers, video: Path) -> Iterator[Sample]:
    """Every fifth of the first hundred frames, for each face in the first."""
    with av.open(video) as file:
        regions = None
        for frame in itertools.islice(file.decode(video=0), 0, 100, 5):
            image = frame.to_ndarray(format="rgb24").astype(np.uint8)
            regions = regions or labelers.detector.detect([image], 70)[0]
            faces = refine_landmarks(labelers.landmarks, [image] * len(regions), regions)
            regions = [face.region() for face in faces]
            for i, face in enumerate(faces):
                if face.found and face.brow_to_chin_px >= MIN_GAZE_FACE_PX:
                    crop = stored(image, face.crop_box_px())
                    yield Sample("videos", f"{video.stem} {i}", crop, face.brow_to_chin_px, gaze_from_angles([0, 0]))


def shrunk(sample: Sample, share: float) -> Sample:
    """The same face, smaller in its source and compressed there."""
    side = round(2 * (MIN_GAZE_FACE_PX + share * (min(sample.face_px, 100) - MIN_GAZE_FACE_PX)))
    small = cv2.resize(sample.crop, (side, side), interpolation=cv2.INTER_AREA)[..., ::-1]
    source = decode_jpeg(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes())
    return sample._replace(kind="shrunk", crop=stored(source, (0, 0, side, side)), face_px=side / 2)


def fit_gains(
    terms: Mapping[str, Floats], names: Sequence[Mapping[str, float]], true: Floats, weights: Floats
) -> list[dict[str, float]]:
    """Minimise the mean distance, not its square, by reweighted ridge regression."""
    designs, reweighted = [np.stack([terms[name][:, axis] for name in names[axis]], 1) for axis in (0, 1)], weights
    for _ in range(8):
        gains = []
        for x, y in zip(designs, true.T, strict=False):
            weighted = x.T * reweighted
            gains.append(np.linalg.solve(weighted @ x + RIDGE * reweighted.sum() * np.diag(x.var(0)), weighted @ y))
        misses = np.stack([x @ gain for x, gain in zip(designs, gains, strict=True)], 1) - true[:, :2]
        reweighted = weights / np.linalg.norm(misses, axis=1).clip(0.05)
    return [rounded(keys, gain) for keys, gain in zip(names, gains, strict=True)]


def rounded(names: Mapping[str, object], values: Floats) -> dict[str, float]:
    return dict(zip(names, values.round(3).tolist(), strict=True))


def columns(terms: Mapping[str, Floats]) -> Floats:
    return np.stack(list(terms.values()), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strips", type=Path)
    parser.add_argument("faces", type=Path)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    labelers, files = (
        load_embedded(options.weights),
        {**EMBEDDED.files(options.weights), **INTEL_GAZE.files(options.weights)},
    )
    iris, intel = iris_gaze.IrisGaze(files), blend.IntelIrisGaze(files)

    samples = [*photos(labelers, options.strips, "strips"), *photos(labelers, options.faces, "whole faces")]
    samples += flatten([list(speakers(labelers, video)) for video in options.videos])
    samples += map(shrunk, samples[::2], np.random.default_rng(0).random(len(samples)))
    kinds, people, face_px, true = (np.array([one[i] for one in samples]) for i in (0, 1, 3, 4))
    clips = [[one.crop] for one in samples]
    landmarks = find_landmarks(labelers, clips)
    crops, faces, poses = flatten(clips), flatten(landmarks), np.concatenate(find_head_pose(labelers, clips, landmarks))
    sight = iris.look(crops, faces, poses)
    terms = intel.terms(crops, sight)

    person = np.unique(people, return_inverse=True)[1]
    folds = [person % FOLDS == fold for fold in range(FOLDS)]
    weights = np.array([WEIGHTS[kind] for kind in kinds]) * sight.measured
    weights /= (np.bincount(person, weights) / MOST_WEIGHT_A_PERSON).clip(1)[person]
    true_in_view, errors, doubts = (true[:, None] @ sight.view)[:, 0], {}, {}
    for name, labeler, names in (("iris", iris, iris_gaze.GAINS), ("intel-iris", intel, blend.GAINS)):
        print(name, "GAINS =", tuple(fit_gains(terms, names, true_in_view, weights)))
        gaze = head_direction(poses)
        for fold in folds:
            at = fold & sight.measured
            gaze[at] = sight.gaze(terms, fit_gains(terms, names, true_in_view, weights * ~fold))[at]
        errors[name] = degrees_between(gaze, true)
        doubts[name] = find_doubts(
            replace(labelers, gaze=labeler), crops, faces, poses, sight.gaze(terms, names), face_px
        )

    # The iris estimate, without its own evidence, stands for a labeler that offers none.
    errors["plain"], plain = errors["iris"], replace(labelers, gaze=SimpleNamespace(estimate=iris.estimate))
    doubts["plain"] = find_doubts(plain, crops, faces, poses, sight.gaze(terms, iris_gaze.GAINS), face_px)
    evidence = {"iris": sight.flaws(), "intel-iris": sight.flaws(), "plain": landmark_flaws(faces)}
    design = np.c_[block_diag(*map(columns, evidence.values())), np.vstack([columns(doubts[n]) for n in evidence])]
    missed, measured = np.concatenate([errors[name] for name in evidence]), np.tile(sight.measured, len(evidence))
    constants = np.split(nnls(design[measured], missed[measured])[0], np.cumsum(list(map(len, evidence.values()))))
    for (name, names), values in zip((evidence | {"doubts": doubts["iris"]}).items(), constants, strict=True):
        print(name, "degrees of error =", rounded(names, values))
    expected = np.full(len(missed), np.inf)
    for fold in (np.tile(fold, len(evidence)) for fold in folds):
        expected[measured & fold] = (
            design[measured & fold] @ nnls(design[measured & ~fold], missed[measured & ~fold])[0]
        )

    print("\nOn people left out of the fit:")
    for name, guesses in zip(evidence, np.split(expected, len(evidence)), strict=True):
        for kind in WEIGHTS:
            error, seen = errors[name][at := kinds == kind], sight.measured[at]
            ranked = error[np.argsort(guesses[at])]
            print(
                f"{name:<11}{kind:<12}{at.sum():4} of {len(set(people[at])):2} people  error {error.mean():.2f}°  "
                f"measured {seen.mean():.0%}, {error[seen].mean():.2f}°  most confident half "
                f"{ranked[: len(error) // 2].mean():.2f}°, and of the measured {ranked[: seen.sum() // 2].mean():.2f}°"
            )
        for low, high in itertools.pairwise((0, 6, 8, 10, 99)):
            if (at := (low <= guesses) & (guesses < high)).any():
                print(
                    f"{'':<11}expected {guesses[at].mean():4.1f}°, found {errors[name][at].mean():4.1f}° in {at.sum()}"
                )


if __name__ == "__main__":
    main()
