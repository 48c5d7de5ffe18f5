"""Checking a shard's rows against the rules of a chunk and of its version's format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import head_direction
from avgaze.labelers.labelling import shows_face
from avgaze.pipeline.chunk import ChunkShape
from avgaze.pipeline.corpus.columns import ANGLES, COLUMNS, angles_of, frames_in, jpegs_of, to_numpy
from avgaze.pipeline.corpus.manifest import FORMAT, Shard, Version
from avgaze.pipeline.corpus.reading import format_of, open_shard, read_table, row_groups
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.filterbank import log_filterbank

_FINITE = ("start_seconds", "crop_box", "fbank", "av_score", "confidence")

_FORMAT_COLUMNS = ["chunk_id", "group_id", "gaze_confidence", *ANGLES, *ANGLES["head_pose"], *ANGLES["gaze"]]


def row_errors(corpus: Snapshot, version: Version, shard: Shard) -> Iterator[str]:
    """Yield a message for each rule that the shard's rows break."""
    count, shape = 0, corpus.manifest.recipe.shape
    for rows in row_groups(corpus, shard):
        if rows.schema.names != COLUMNS[FORMAT] or frames_in(rows) != shape.frames:
            yield "its columns are not a chunk's"
            return
        count += len(rows)
        for rule, holds in _rules(rows, None if shard.set_aside else version.max_pose_std, shape).items():
            if not np.all(holds):
                yield f"{rows['chunk_id'][int(np.argmin(holds))]}: {rule}"
    if count != shard.chunks:
        yield f"{count} rows, where the manifest says {shard.chunks}"


def _rules(rows: pa.Table, max_pose_std: float | None, shape: ChunkShape) -> dict[str, np.ndarray | list[bool]]:
    """For each way in which a row can be wrong, whether each row is free of it."""
    rules: dict[str, np.ndarray | list[bool]] = {
        f"{name} is not finite": np.isfinite(to_numpy(rows, name)).reshape(len(rows), -1).all(1) for name in _FINITE
    }
    rules["a frame is no whole JPEG"] = [
        all(jpeg[:2] == b"\xff\xd8" and jpeg[-2:] == b"\xff\xd9" for jpeg in frames) for frames in jpegs_of(rows)
    ]
    banks = np.array([log_filterbank(audio) for audio in to_numpy(rows, "audio")])
    rules["fbank is not that of audio"] = np.isclose(banks, to_numpy(rows, "fbank"), atol=0.01).all((1, 2))
    if max_pose_std is None:
        return rules  # a labeler may have found no face in a chunk that is set aside
    pose, gaze, confidence = (to_numpy(rows, name).astype(float) for name in ("head_pose", "gaze", "confidence"))
    spread = np.array([shape.pose_std(one) for one in pose])
    follows_head = np.isclose(gaze, head_direction(pose.reshape(-1, 6)).reshape(gaze.shape), atol=1e-3).all(2)
    points, presence = to_numpy(rows, "landmarks"), to_numpy(rows, "face_presence")
    has_points = (np.isfinite(points[..., 0]) & np.isfinite(points[..., 1])).all(2)
    # With landmarks, it is the least sure frame that decides, so the others need not be tried.
    tried = [
        [np.argmin(sure)] if whole.all() else range(shape.frames)
        for whole, sure in zip(has_points, presence, strict=True)
    ]
    return rules | {
        "a frame has no face: neither landmarks nor a head in profile": [
            all(shows_face(Face(points[row, at], presence[row, at]), pose[row, at]) for at in frames)
            for row, frames in enumerate(tried)
        ],
        "gaze is measured without landmarks": (has_points | ~to_numpy(rows, "gaze_measured")).all(1),
        "pose_std is not that of head_pose": np.isclose(spread, to_numpy(rows, "pose_std"), atol=1e-4),
        "pose_std is over the limit": spread <= max_pose_std + 1e-6,
        "gaze is not a unit vector": np.isclose(np.linalg.norm(gaze, axis=2), 1, atol=1e-3).all(1),
        "unmeasured gaze is not the head's direction": (to_numpy(rows, "gaze_measured") | follows_head).all(1),
        "confidence is outside 0..1": (confidence >= 0) & (confidence <= 1),
    }


def format_errors(corpus: Snapshot, version: Version, shard: Shard) -> Iterator[str]:
    """Yield a message if the shard is not of the version's format, or for each rule that its rows break."""
    with open_shard(corpus, shard) as file:
        if format_of(file) != version.format:
            yield f"its columns are not those of format {version.format}"
            return
        if version.format == 1:
            return
        rows = read_table(file, _FORMAT_COLUMNS)
    confidence, is_null = to_numpy(rows, "gaze_confidence"), rows["gaze_confidence"].is_null().to_numpy()
    rules = {
        "group_id is empty": np.array([bool(name) for name in rows["group_id"].to_pylist()], bool),
        "gaze_confidence is outside 0..1": is_null | ((confidence >= 0) & (confidence <= 1)),
    }
    for source in ANGLES:
        for name, angles in angles_of(rows, source).items():
            rules[f"{name} is not that of {source}"] = np.isclose(to_numpy(rows, name), angles, 0, 0.01, equal_nan=True)
    yield from (
        f"{rows['chunk_id'][int(np.argmin(holds))]}: {rule}" for rule, holds in rules.items() if not holds.all()
    )
