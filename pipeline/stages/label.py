"""Labelling stored chunks, and judging whether they are stable."""

from collections.abc import Collection, Sequence

import numpy as np

from avgaze.labelers.faces import Box, Face, Floats, Image
from avgaze.labelers.labelling import find_confidence, find_gaze, find_head_pose, find_landmarks
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import FRAMES, Chunk, Labels, pose_std
from avgaze.pipeline.crops import decode_jpeg

BATCH_CHUNKS = 16

# Each takes the answers of those before it. The detector only decides where a build cuts its crops.
LABELLING_ROLES = ("landmarks", "head_pose", "gaze")


def label_if_stable(labelers: Labelers, chunks: Sequence[Chunk], max_pose_std: float) -> list[Labels | float]:
    """Each chunk's labels or, if it is unstable, its pose_std: NaN where a labeler lost the face."""
    clips = _decode([chunk.jpegs for chunk in chunks])
    faces = find_landmarks(labelers, clips)
    poses = _head_poses(labelers, clips, faces)
    found = [all(face.found for face in seven) for seven in faces]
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
    poses = _head_poses(labelers, clips, faces) if "head_pose" in roles else [one.head_pose for one in stored]
    confidences = None if "head_pose" in roles else [one.confidence for one in stored]
    labels = _complete(
        labelers, clips, crop_boxes, faces, poses, [np.isfinite(pose).all() for pose in poses], confidences
    )
    return [
        one or Labels(seven, pose, np.full((FRAMES, 3), np.nan), np.zeros(FRAMES, bool), 0.0)
        for one, seven, pose in zip(labels, faces, poses, strict=True)
    ]


def is_kept(labels: Labels, max_pose_std: float) -> bool:
    """Whether a build would have stored a chunk with these labels."""
    return all(face.found for face in labels.faces) and pose_std(labels.head_pose) <= max_pose_std


def _decode(jpegs: Sequence[Sequence[bytes]]) -> list[list[Image]]:
    return [[decode_jpeg(jpeg) for jpeg in frames] for frames in jpegs]


def _head_poses(labelers: Labelers, clips: list[list[Image]], faces: Sequence[list[Face]]) -> list[Floats]:
    # Judged as stored, so that a reader who works it out again finds the same side of the limit.
    return [pose.astype(np.float32) for pose in find_head_pose(labelers, clips, faces)]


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
    for at, (gaze, measured), confidence in zip(places, gazes, confidences, strict=True):
        labels[at] = Labels(faces[at], poses[at], gaze, measured, confidence)
    return labels
