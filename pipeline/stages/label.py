"""The label stage, which runs the labelers on chunks. A build and a relabel share it, so their numbers agree."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from avgaze.labelers.faces import Box, Face, Floats, Image
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import (
    find_anchors,
    find_confidence,
    find_head_pose,
    find_head_pose_first,
    find_landmarks,
    flatten,
    shows_face,
    spans_of,
    without_lost_landmarks,
)
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import PAPER_SHAPE, Chunk, ChunkShape, Labels
from avgaze.pipeline.corpus.columns import to_table
from avgaze.pipeline.corpus.outcomes import NOT_EXAMINED
from avgaze.pipeline.crops import decode_jpeg, middle_picture, small_jpeg
from avgaze.pipeline.execution.executor import Heartbeat, Models
from avgaze.pipeline.quality.teacher_check import Sample, Trial
from avgaze.pipeline.sources.clips import Segment
from avgaze.pipeline.stages.dropped import DroppedWindows
from avgaze.pipeline.stages.picking import spread

BATCH_CHUNKS = 16
GPU_BATCH_CHUNKS = 128  # a network pads the last of its batches in each step, which matters little among so many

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
    wanted: int | None = None  # labelling stops at this many stable chunks
    continued: Segment | None = None  # the rest of a listed segment, with its face's new place
    shape: ChunkShape = PAPER_SHAPE


@dataclass(frozen=True)
class Labelled:
    """One piece's stable chunks, as rows."""

    rows: pa.Table
    dropped: DroppedWindows
    trial_samples: list[Sample]
    continued: Segment | None = None


@dataclass(frozen=True)
class RelabelJob:
    """Stored chunks, and the roles to run on them."""

    jpegs: list[tuple[bytes, ...]]
    crop_boxes: list[Box]
    stored: list[Labels]  # none are needed if every role runs
    roles: tuple[str, ...]
    trial: Trial | None


def batch_chunks(device: str) -> int:
    """Return about how many chunks are labelled at once on a device."""
    return BATCH_CHUNKS if device == "cpu" else GPU_BATCH_CHUNKS


def label(pieces: Sequence[Extracted], models: Models, heartbeat: Heartbeat) -> list[Labelled]:
    """Label the chunks of these pieces, in batches that span them, and keep the stable ones.

    Where only some are wanted, those are spread over the piece, and others take the place of the unstable.
    """
    results: list[dict[int, Labels | float]] = [{} for _ in pieces]  # by the chunk's place in its piece
    while due := [(number, at) for number, piece in enumerate(pieces) for at in _due(piece, results[number])]:
        size = math.ceil(len(due) / max(round(len(due) / batch_chunks(models.device)), 1))  # leaves no short last batch
        for first in range(0, len(due), size):
            heartbeat()
            batch = due[first : first + size]
            chunks = [pieces[number].chunks[at] for number, at in batch]
            labels = label_if_stable(models.labelers, chunks, pieces[0].max_pose_std, pieces[0].shape)
            for (number, at), result in zip(batch, labels, strict=True):
                results[number][at] = result
    return [
        _keep_stable(piece, found, _trial_samples(piece, models, heartbeat))
        for piece, found in zip(pieces, results, strict=True)
    ]


def empty_labelled(piece: Extracted) -> Labelled:
    """Return the result for a piece that has no chunks, and so needs no labeler."""
    return _keep_stable(piece, {}, [])


def relabel_chunks(job: RelabelJob, models: Models, heartbeat: Heartbeat) -> tuple[list[Labels], list[Sample]]:
    """Label stored chunks again. Returns their labels, and for the teacher check one sample a chunk or none."""
    labels = label_again(models.labelers, job.jpegs, job.crop_boxes, job.stored, job.roles)
    heartbeat()
    return labels, job.trial.sample(models.labelers, job.jpegs) if job.trial else []


def label_if_stable(
    labelers: Labelers, chunks: Sequence[Chunk], max_pose_std: float, shape: ChunkShape
) -> list[Labels | float]:
    """Return each chunk's labels or, if it is unstable, its pose_std: NaN where a labeler lost the face."""
    clips = _decode(labelers, [chunk.jpegs for chunk in chunks])
    faces, poses = _faces_and_poses(labelers, clips, lambda pose: shape.pose_std(pose) <= max_pose_std)
    # A chunk that got no faces is judged by its pose alone.
    found = [all(map(shows_face, seen_faces, pose)) for seen_faces, pose in zip(faces, poses, strict=True)]
    spreads = [shape.pose_std(pose) if seen else np.nan for pose, seen in zip(poses, found, strict=True)]
    is_stable = [one <= max_pose_std for one in spreads]
    labels = _complete(labelers, clips, [chunk.crop_box for chunk in chunks], faces, poses, is_stable)
    return [one or std for one, std in zip(labels, spreads, strict=True)]


def label_again(
    labelers: Labelers,
    jpegs: Sequence[Sequence[bytes]],
    crop_boxes: Sequence[Box],
    stored: Sequence[Labels],
    roles: Collection[str],
) -> list[Labels]:
    """Run these roles, which are the last of `LABELLING_ROLES`, and keep the stored answers of the others.

    Unstable chunks are labelled in full too, so that a later, looser limit needs no labeler.
    """
    clips = _decode(labelers, jpegs)
    if "landmarks" in roles:
        faces, poses = _faces_and_poses(labelers, clips, lambda _: True)
    elif "head_pose" in roles:
        faces, poses = _with_head_poses(labelers, clips, [one.faces for one in stored])
    else:
        faces, poses = [one.faces for one in stored], [one.head_pose for one in stored]
    confidences = None if "head_pose" in roles else [one.confidence for one in stored]
    labels = _complete(
        labelers, clips, crop_boxes, faces, poses, [np.isfinite(pose).all() for pose in poses], confidences
    )
    return [
        one or Labels(seen_faces, pose, np.full((len(pose), 3), np.nan), np.zeros(len(pose), bool), 0.0, 0.0)
        for one, seen_faces, pose in zip(labels, faces, poses, strict=True)
    ]


def is_kept(labels: Labels, max_pose_std: float, shape: ChunkShape) -> bool:
    """Tell whether a build would have stored a chunk with these labels."""
    return all(map(shows_face, labels.faces, labels.head_pose)) and shape.pose_std(labels.head_pose) <= max_pose_std


def _due(piece: Extracted, results: Mapping[int, Labels | float]) -> list[int]:
    unlabelled = [at for at in range(len(piece.chunks)) if at not in results]
    stable = sum(isinstance(result, Labels) for result in results.values())
    return unlabelled if piece.wanted is None else spread(unlabelled, piece.wanted - stable)


def _keep_stable(piece: Extracted, results: Mapping[int, Labels | float], samples: list[Sample]) -> Labelled:
    kept, labels, dropped = [], [], copy.deepcopy(piece.dropped)
    for at, chunk in enumerate(piece.chunks):
        if isinstance(result := results.get(at), Labels):
            kept.append(chunk)
            labels.append(result)
        elif result is None:
            dropped.by_reason[NOT_EXAMINED] += 1
        else:
            if math.isnan(result):
                dropped.by_reason[reason := "face_lost"] += 1
            else:
                reason = "unstable"
                dropped.add_unstable(result)
            if reason not in dropped.examples:
                dropped.add_example(reason, chunk.start_seconds, small_jpeg(middle_picture(chunk.jpegs)))
    return Labelled(to_table(kept, labels, piece.shape), dropped, samples, piece.continued)


def _trial_samples(piece: Extracted, models: Models, heartbeat: Heartbeat) -> list[Sample]:
    samples: list[Sample] = []
    for at in range(0, min(len(piece.chunks), _TRIAL_CHUNKS), BATCH_CHUNKS):
        if piece.trial:
            heartbeat()
            samples += piece.trial.sample(models.labelers, [one.jpegs for one in piece.chunks[at : at + BATCH_CHUNKS]])
    return samples


def _decode(labelers: Labelers, jpegs: Sequence[Sequence[bytes]]) -> list[list[Image]]:
    crops = labelers.decode(flatten(jpegs)) if labelers.decode else list(map(decode_jpeg, flatten(jpegs)))
    return [crops[span] for span in spans_of(jpegs)]


def _faces_and_poses(
    labelers: Labelers, clips: list[list[Image]], is_wanted: Callable[[Floats], bool]
) -> tuple[list[list[Face]], list[Floats]]:
    """Where head pose comes first, a clip whose pose is not wanted gets no faces."""
    anchors = find_anchors(labelers, clips)
    if not labelers.pose_first:
        return _with_head_poses(labelers, clips, find_landmarks(labelers, clips, anchors))
    poses = _as_stored(find_head_pose_first(labelers, clips, anchors))
    places = [at for at, pose in enumerate(poses) if is_wanted(pose)]
    found = find_landmarks(labelers, [clips[at] for at in places], [anchors[at] for at in places])
    faces = dict(zip(places, found, strict=True))
    return [faces.get(at, []) for at in range(len(clips))], poses


def _with_head_poses(
    labelers: Labelers, clips: list[list[Image]], faces: Sequence[list[Face]]
) -> tuple[list[list[Face]], list[Floats]]:
    stored_faces, poses = without_lost_landmarks(labelers, clips, faces, find_head_pose(labelers, clips, faces))
    return stored_faces, _as_stored(poses)


def _as_stored(poses: Sequence[Floats]) -> list[Floats]:
    """Poses are judged as stored, so that a reader who works it out again finds the same side of the limit."""
    return [pose.astype(np.float32) for pose in poses]


def _complete(
    labelers: Labelers,
    clips: list[list[Image]],
    crop_boxes: Sequence[Box],
    faces: Sequence[list[Face]],
    poses: list[Floats],
    wanted: Sequence[bool | np.bool_],
    confidences: list[float] | None = None,
) -> list[Labels | None]:
    """Add gaze, and confidence unless it is given, to the wanted chunks."""
    places = [at for at, is_wanted in enumerate(wanted) if is_wanted]
    chosen = [clips[at] for at in places], [faces[at] for at in places], [poses[at] for at in places]
    gazes = find_gaze(labelers, *chosen, [crop_boxes[at] for at in places])
    confidences = [confidences[at] for at in places] if confidences else find_confidence(labelers, *chosen)
    labels: list[Labels | None] = [None] * len(clips)
    for at, gaze, confidence in zip(places, gazes, confidences, strict=True):
        labels[at] = Labels(faces[at], poses[at], gaze.gaze, gaze.measured, confidence, gaze.confidence)
    return labels
