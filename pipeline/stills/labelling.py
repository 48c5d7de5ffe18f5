"""From stills to a table of labels."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from avgaze.labelers.faces import Box, Image, Region
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import (
    cropped_region,
    find_confidence,
    find_head_pose,
    find_landmarks,
    shows_face,
    without_lost_landmarks,
)
from avgaze.labelers.refining import search
from avgaze.labelers.roles import Labelers, SelfRatingHeadPoseEstimator
from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg, padded_share
from avgaze.pipeline.stills.images import UnusableStillError, read_image
from avgaze.pipeline.stills.inputs import Still

SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "head_pose": pa.list_(pa.float32()),
        "gaze": pa.list_(pa.float32()),
        "gaze_measured": pa.bool_(),
        "confidence": pa.float32(),
        "gaze_confidence": pa.float32(),
        "crop_box": pa.list_(pa.float32()),
        "problem": pa.string(),
    }
)
_BATCH = 64
_FACE_SHARES = (1 / 20, 1 / 100)  # of the longer side: the costly search is for images that show no larger face
_MIN_FACE_PX = 24


@dataclass(frozen=True)
class StillLabel:
    """A row of the table. Either `problem` says why there are no labels, or it is None."""

    file: str
    head_pose: list[float] | None = None
    gaze: list[float] | None = None
    gaze_measured: bool = False
    confidence: float = 0.0
    gaze_confidence: float = 0.0
    crop_box: Box | None = None
    problem: str | None = None
    image_read: bool = True  # not stored: a file that could not be read says nothing about a labeler


def label_stills(labelers: Labelers, stills: Iterable[Still]) -> Iterator[StillLabel]:
    """Label each still, in order. Only one whole image is in memory at a time."""
    waiting = iter(stills)
    while batch := list(itertools.islice(waiting, _BATCH)):
        yield from _label_batch(labelers, batch)


def to_table(labels: Sequence[StillLabel]) -> pa.Table:
    """Make the table that `avgaze label` writes."""
    return pa.Table.from_pylist([vars(label) for label in labels], SCHEMA)


def _label_batch(labelers: Labelers, stills: Sequence[Still]) -> list[StillLabel]:
    names = [still.name.encode(errors="replace").decode() for still in stills]  # Parquet holds only valid UTF-8
    labels: dict[int, StillLabel] = {}
    boxes: dict[int, Box] = {}
    clips = []
    for i, still in enumerate(stills):
        image = None
        try:
            image = read_image(still.path)
            boxes[i] = _crop_box_of(labelers, image, still.box_px) if still.box_px else _largest_face(labelers, image)
        except UnusableStillError as error:
            labels[i] = StillLabel(names[i], problem=str(error), image_read=image is not None)
            continue
        clips.append(_clip(image, boxes[i]))

    faces = find_landmarks(labelers, clips)
    poses = find_head_pose(labelers, clips, faces)
    confidences = find_confidence(labelers, clips, faces, poses)
    gazes = find_gaze(labelers, clips, faces, poses, list(boxes.values()))
    for (i, box), [pose], confidence, ([gaze], [measured], gaze_confidence) in zip(
        boxes.items(), poses, confidences, gazes, strict=True
    ):
        if np.isfinite(pose).all():
            labels[i] = StillLabel(
                names[i], pose.tolist(), gaze.tolist(), bool(measured), confidence, gaze_confidence, box
            )
        else:
            labels[i] = StillLabel(names[i], crop_box=box, problem="the head-pose labeler saw no face")
    return [labels[i] for i in range(len(stills))]


def _clip(image: Image, crop_box_px: Box) -> list[Image]:
    return [decode_jpeg(encode_jpeg(crop_image(image, crop_box_px)))]


def _crop_box_of(labelers: Labelers, image: Image, box_px: Box) -> Box:
    """The crop for the face in the user's box, however unsure the labelers are."""
    height, width = image.shape[:2]
    if padded_share(box_px, width, height) == 1:
        raise UnusableStillError(f"the box lies outside the picture, which is {width} × {height}")
    return search(labelers.landmarks, [image], [Region(box_px)])[0].crop_box_px()


def _largest_face(labelers: Labelers, image: Image) -> Box:
    """The crop for the largest face that the landmarker or the head-pose labeler confirms."""
    for min_face_px in dict.fromkeys(max(share * max(image.shape), _MIN_FACE_PX) for share in _FACE_SHARES):
        [regions] = labelers.detector.detect([image], min_face_px)
        for region in sorted(regions, key=lambda region: -region.size_px):
            [face] = search(labelers.landmarks, [image], [region])
            if box := face.crop_box_px() if face.found else _crop_without_landmarks(labelers, image, region):
                return box
    raise UnusableStillError("no face found")


def _crop_without_landmarks(labelers: Labelers, image: Image, region: Region) -> Box | None:
    """The crop that the region alone gives, if the head-pose labeler needs no landmarks and sees a face in it."""
    if not isinstance(labelers.head_pose, SelfRatingHeadPoseEstimator):
        return None
    in_crop = cropped_region(1)
    side = region.size_px / in_crop.size_px
    x0, y0 = (at - side * share for at, share in zip(region.centre_px, in_crop.centre_px, strict=True))
    clip = _clip(image, box := (x0, y0, x0 + side, y0 + side))
    faces = find_landmarks(labelers, [clip])
    [[face]], [[pose]] = without_lost_landmarks(labelers, [clip], faces, find_head_pose(labelers, [clip], faces))
    return box if shows_face(face, pose) else None
