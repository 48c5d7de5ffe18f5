"""Labelling stored chunks, and judging whether they are stable."""

from collections.abc import Sequence

import numpy as np

from labelers.faces import Face, Floats
from labelers.labelling import find_confidence, find_gaze, find_head_pose
from labelers.roles import Labelers
from pipeline.chunk import Labels, pose_std
from pipeline.crops import decode_jpeg

BATCH_CHUNKS = 16


def label_if_stable(
    labelers: Labelers, jpegs: Sequence[Sequence[bytes]], faces: Sequence[list[Face]], max_pose_std: float
) -> list[Labels | float]:
    """Each chunk's labels or, if it is unstable, its pose_std: NaN where the head-pose labeler saw no face."""
    clips = [[decode_jpeg(jpeg) for jpeg in frames] for frames in jpegs]
    # Judged as stored, so that a reader who works it out again finds the same side of the limit.
    poses: list[Floats] = [pose.astype(np.float32) for pose in find_head_pose(labelers, clips, faces)]
    spreads = [pose_std(pose) for pose in poses]
    stable = [at for at, spread in enumerate(spreads) if spread <= max_pose_std]
    kept = [clips[at] for at in stable], [faces[at] for at in stable], [poses[at] for at in stable]
    results: list[Labels | float] = list(spreads)
    for at, (gaze, measured), confidence in zip(
        stable, find_gaze(labelers, *kept), find_confidence(labelers, *kept), strict=True
    ):
        results[at] = Labels(faces[at], poses[at], gaze, measured, confidence)
    return results
