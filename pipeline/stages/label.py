"""The label stage, which runs the labelers on chunks. A build and a relabel share it, so their numbers agree."""

import copy
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from avgaze.labelers.faces import Box, Face, Floats, Image
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.geometry import head_direction
from avgaze.labelers.labelling import (
    find_confidence,
    find_head_pose,
    find_landmarks,
    shows_face,
    without_lost_landmarks,
)
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import FRAMES, Chunk, Labels, pose_std
from avgaze.pipeline.corpus.columns import to_table
from avgaze.pipeline.crops import decode_jpeg
from avgaze.pipeline.execution.executor import Heartbeat, Models
from avgaze.pipeline.quality.teacher_check import Sample, Trial
from avgaze.pipeline.stages.dropped import DroppedWindows

BATCH_CHUNKS = 16

# Each takes the answers of those before it. The detector only decides where a build cuts its crops.
LABELLING_ROLES = ("landmarks", "head_pose", "gaze")

_TRIAL_CHUNKS = 96  # of each piece


@dataclass(frozen=True)
class Extracted:
    """One piece's chunks, still without labels, and how they are to be judged."""

    chunks: list[Chunk]
    dropped: DroppedWindows
    max_pose_std: float
    trial: Trial | None = None  # set while new teachers are being checked


@dataclass(frozen=True)
class Labelled:
    """One piece's stable chunks, as rows."""

    rows: pa.Table
    dropped: DroppedWindows
    trial_samples: list[Sample]


@dataclass(frozen=True)
class RelabelJob:
    """Stored chunks, and the roles to run on them."""

    jpegs: list[tuple[bytes, ...]]
    crop_boxes: list[Box]
    stored: list[Labels]
    roles: tuple[str, ...]
    trial: Trial | None


def label(pieces: Sequence[Extracted], models: Models, heartbeat: Heartbeat) -> list[Labelled]:
    """Label the chunks of these pieces, in batches that span them, and keep the stable ones."""
    chunks, results = [chunk for piece in pieces for chunk in piece.chunks], list[Labels | float]()
    for at in range(0, len(chunks), BATCH_CHUNKS):
        heartbeat()
        results += label_if_stable(models.labelers, chunks[at : at + BATCH_CHUNKS], pieces[0].max_pose_std)
    remaining = iter(results)
    return [
        _keep_stable(
            piece, list(itertools.islice(remaining, len(piece.chunks))), _trial_samples(piece, models, heartbeat)
        )
        for piece in pieces
    ]


def empty_labelled(piece: Extracted) -> Labelled:
    """Return the result for a piece that has no chunks, and so needs no labeler."""
    return _keep_stable(piece, [], [])


def relabel_chunks(job: RelabelJob, models: Models, heartbeat: Heartbeat) -> tuple[list[Labels], list[Sample]]:
    """Label stored chunks again. Returns their labels, and for the teacher check one sample a chunk or none."""
    labels = label_again(models.labelers, job.jpegs, job.crop_boxes, job.stored, job.roles)
    heartbeat()
    return labels, job.trial.sample(models.labelers, job.jpegs) if job.trial else []


def label_if_stable(labelers: Labelers, chunks: Sequence[Chunk], max_pose_std: float) -> list[Labels | float]:
    """Return each chunk's labels or, if it is unstable, its pose_std: NaN where a labeler lost the face."""
    clips = _decode([chunk.jpegs for chunk in chunks])
    faces, poses = _with_head_poses(labelers, clips, find_landmarks(labelers, clips))
    found = [all(map(shows_face, seven, pose)) for seven, pose in zip(faces, poses, strict=True)]
    spreads = [pose_std(pose) if seen else np.nan for pose, seen in zip(poses, found, strict=True)]
    labels = _complete(
        labelers,
        clips,
        [chunk.crop_box for chunk in chunks],
        faces,
        poses,
        [spread <= max_pose_std for spread in spreads],
    )
    return [one or spread for one, spread in zip(labels, spreads, strict=True)]


def label_again(
    labelers: Labelers,
    jpegs: Sequence[Sequence[bytes]],
    crop_boxes: Sequence[Box],
    stored: Sequence[Labels],
    roles: Collection[str],
) -> list[Labels]:
    """Run these roles, and keep the stored answers of the others.

    Unstable chunks are labelled in full too, so that a later, looser limit needs no labeler.
    """
    clips = _decode(jpegs)
    faces = find_landmarks(labelers, clips) if "landmarks" in roles else [one.faces for one in stored]
    poses = [one.head_pose for one in stored]
    if "head_pose" in roles:
        faces, poses = _with_head_poses(labelers, clips, faces)
    confidences = None if "head_pose" in roles else [one.confidence for one in stored]
    labels = _complete(
        labelers, clips, crop_boxes, faces, poses, [np.isfinite(pose).all() for pose in poses], confidences
    )
    return [
        one or Labels(seven, pose, np.full((FRAMES, 3), np.nan), np.zeros(FRAMES, bool), 0.0, 0.0)
        for one, seven, pose in zip(labels, faces, poses, strict=True)
    ]


def is_kept(labels: Labels, max_pose_std: float) -> bool:
    """Tell whether a build would have stored a chunk with these labels."""
    return all(map(shows_face, labels.faces, labels.head_pose)) and pose_std(labels.head_pose) <= max_pose_std


def _keep_stable(piece: Extracted, results: list[Labels | float], samples: list[Sample]) -> Labelled:
    kept, labels, dropped = [], [], copy.deepcopy(piece.dropped)
    for chunk, result in zip(piece.chunks, results, strict=True):
        if isinstance(result, Labels):
            kept.append(chunk)
            labels.append(result)
        elif math.isnan(result):
            dropped.by_reason["face_lost"] += 1
        else:
            dropped.add_unstable(result)
    return Labelled(to_table(kept, labels), dropped, samples)


def _trial_samples(piece: Extracted, models: Models, heartbeat: Heartbeat) -> list[Sample]:
    samples: list[Sample] = []
    for at in range(0, min(len(piece.chunks), _TRIAL_CHUNKS), BATCH_CHUNKS):
        if piece.trial:
            heartbeat()
            samples += piece.trial.sample(models.labelers, [one.jpegs for one in piece.chunks[at : at + BATCH_CHUNKS]])
    return samples


def _decode(jpegs: Sequence[Sequence[bytes]]) -> list[list[Image]]:
    return [[decode_jpeg(jpeg) for jpeg in frames] for frames in jpegs]


def _with_head_poses(
    labelers: Labelers, clips: list[list[Image]], faces: Sequence[list[Face]]
) -> tuple[list[list[Face]], list[Floats]]:
    stored_faces, poses = without_lost_landmarks(labelers, clips, faces, find_head_pose(labelers, clips, faces))
    # Judged as stored, so that a reader who works it out again finds the same side of the limit.
    return stored_faces, [pose.astype(np.float32) for pose in poses]


def _complete(
    labelers: Labelers,
    clips: list[list[Image]],
    crop_boxes: Sequence[Box],
    faces: Sequence[list[Face]],
    poses: list[Floats],
    wanted: Sequence[bool | np.bool_],
    confidences: list[float] | None = None,
) -> list[Labels | None]:
    """Add gaze, and confidence unless it is given, to the wanted chunks. Gaze needs landmarks in every frame."""

    def chosen(places: list[int]) -> tuple[list[list[Image]], list[list[Face]], list[Floats]]:
        return [clips[at] for at in places], [faces[at] for at in places], [poses[at] for at in places]

    places = [at for at, is_wanted in enumerate(wanted) if is_wanted]
    confidences = [confidences[at] for at in places] if confidences else find_confidence(labelers, *chosen(places))
    labels: list[Labels | None] = [None] * len(clips)
    for at, confidence in zip(places, confidences, strict=True):
        unmeasured = np.zeros(len(poses[at]), bool)
        labels[at] = Labels(faces[at], poses[at], head_direction(poses[at]), unmeasured, confidence, 0.0)
    rated = {at: one for at, one in enumerate(labels) if one and all(face.has_points for face in one.faces)}
    gazes = find_gaze(labelers, *chosen(list(rated)), [crop_boxes[at] for at in rated])
    for (at, one), gaze in zip(rated.items(), gazes, strict=True):
        labels[at] = replace(one, gaze=gaze.gaze, gaze_measured=gaze.measured, gaze_confidence=gaze.confidence)
    return labels
