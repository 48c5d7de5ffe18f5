"""The schema of a shard, and conversions between its columns and Python records."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg
from avgaze.pipeline.chunk import CHUNK_SAMPLES, FBANK_SHAPE, FRAMES, TARGET_FRAME, Chunk, Labels, pose_std
from avgaze.pipeline.filterbank import log_filterbank


def _array(kind: pa.DataType, *shape: int | None) -> pa.DataType:
    """Build a nested list type.

    Only the last axis is of fixed size: pyarrow 27 garbles nested fixed-size lists when it filters a slice.
    """
    kind = pa.list_(kind, shape[-1])
    for _ in shape[:-1]:
        kind = pa.list_(kind)
    return kind


# Tells Hugging Face `datasets` to decode the frames; it infers the other columns.
_FEATURES = {"frames": {"feature": {"_type": "Image"}, "length": FRAMES, "_type": "List"}}

# The columns that hold the middle frame's angles, by the column that they are worked out from.
ANGLES = {
    "head_pose": ("head_pitch_deg", "head_yaw_deg", "head_roll_deg"),
    "gaze": ("gaze_pitch_deg", "gaze_yaw_deg"),
}
_TO_ANGLES = {"head_pose": head_angles_deg, "gaze": gaze_angles_deg}

LABEL_COLUMNS = ["landmarks", "face_presence", "head_pose", "gaze", "gaze_measured", "confidence", "gaze_confidence"]

_FORMAT_1 = pa.schema(
    {
        "chunk_id": pa.string(),
        "video_id": pa.string(),
        "source": pa.string(),
        "start_seconds": pa.float64(),
        "crop_box": _array(pa.float32(), 4),
        "padded_share": pa.float32(),
        "frames": _array(pa.struct({"bytes": pa.binary(), "path": pa.string()}), FRAMES),
        "audio": _array(pa.int16(), CHUNK_SAMPLES),
        "fbank": _array(pa.float32(), *FBANK_SHAPE),
        "av_score": pa.float32(),
        "landmarks": _array(pa.float32(), FRAMES, None, 3),
        "face_presence": _array(pa.float32(), FRAMES),
        "head_pose": _array(pa.float32(), FRAMES, 6),
        "gaze": _array(pa.float32(), FRAMES, 3),
        "gaze_measured": _array(pa.bool_(), FRAMES),
        "confidence": pa.float32(),
        "pose_std": pa.float32(),
    },
    metadata={"huggingface": json.dumps({"info": {"features": _FEATURES}})},
)
SCHEMA = pa.schema(
    [
        *_FORMAT_1,
        ("group_id", pa.string()),
        *((name, pa.float32()) for names in ANGLES.values() for name in names),
        ("gaze_confidence", pa.float32()),
    ],
    metadata=_FORMAT_1.metadata,
)
SCHEMAS = {1: _FORMAT_1, 2: SCHEMA}  # by format


def to_numpy(table: pa.Table, name: str) -> NDArray[Any]:
    """Convert a numeric column to an array of rows × its own shape, without passing through Python lists.

    A null becomes NaN.
    """
    values = table[name].combine_chunks()
    shape = [len(values)]
    while isinstance(values, pa.FixedSizeListArray | pa.ListArray):
        inner = values.flatten()
        shape.append(len(inner) // len(values) if len(values) else getattr(values.type, "list_size", FRAMES))
        values = inner
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def jpegs_of(table: pa.Table) -> list[tuple[bytes, ...]]:
    """Return the seven JPEGs of each row."""
    flat = table["frames"].combine_chunks().flatten().field("bytes").to_pylist()
    return [tuple(flat[at : at + FRAMES]) for at in range(0, len(flat), FRAMES)]


def labels_of(table: pa.Table) -> list[Labels]:
    """Return the labels of each row."""
    return [
        Labels(list(map(Face, points, presence.tolist())), head_pose, gaze, measured, *map(float, confidences))
        for points, presence, head_pose, gaze, measured, *confidences in zip(
            *(to_numpy(table, name) for name in LABEL_COLUMNS), strict=True
        )
    ]


def to_table(chunks: Sequence[Chunk], labels: Sequence[Labels]) -> pa.Table:
    """Turn chunks and their labels into rows, adding what follows from them. Each video is a group of its own."""
    if not chunks:
        return SCHEMA.empty_table()
    columns = _label_columns(labels)
    for name in ("chunk_id", "video_id", "source"):
        columns[name] = pa.array([getattr(chunk, name) for chunk in chunks], pa.string())
    columns["group_id"] = columns["video_id"]
    for name in ("start_seconds", "crop_box", "padded_share", "audio", "av_score"):
        columns[name] = _column(name, [getattr(chunk, name) for chunk in chunks])
    columns["fbank"] = _column("fbank", [log_filterbank(chunk.audio) for chunk in chunks])
    frames = [[{"bytes": jpeg, "path": None} for jpeg in chunk.jpegs] for chunk in chunks]
    columns["frames"] = pa.array(frames, SCHEMA.field("frames").type)
    return pa.table(columns, schema=SCHEMA)


def with_labels(table: pa.Table, labels: Sequence[Labels]) -> pa.Table:
    """Replace the rows' labels, and keep their other columns byte for byte."""
    return pa.table({name: table[name] for name in SCHEMA.names} | _label_columns(labels), schema=SCHEMA)


def angles_of(table: pa.Table, source: str) -> dict[str, pa.Array]:
    """Work out the columns of angles from the column `source`, which is "head_pose" or "gaze"."""
    if not len(table):
        return dict.fromkeys(ANGLES[source], pa.array([], pa.float32()))
    angles = _TO_ANGLES[source](to_numpy(table, source)[:, TARGET_FRAME])
    return {name: _column(name, values) for name, values in zip(ANGLES[source], angles.T, strict=True)}


def with_groups(table: pa.Table, groups: Mapping[str, str]) -> pa.Table:
    """Set the `group_id` of the rows whose video is in `groups`."""
    pairs = zip(table["video_id"].to_pylist(), table["group_id"].to_pylist(), strict=True)
    column = pa.array([groups.get(video_id, before) for video_id, before in pairs], pa.string())
    return table.set_column(table.schema.get_field_index("group_id"), "group_id", column)


def _label_columns(labels: Sequence[Labels]) -> dict[str, pa.Array]:
    values: dict[str, Any] = {
        "landmarks": [[face.points_px for face in one.faces] for one in labels],
        "face_presence": [[face.presence for face in one.faces] for one in labels],
        "pose_std": [pose_std(one.head_pose) for one in labels],
    }
    for name in ("head_pose", "gaze", "gaze_measured", "confidence"):
        values[name] = [getattr(one, name) for one in labels]
    columns = {name: _column(name, rows) for name, rows in values.items()}
    columns["gaze_confidence"] = pa.array(
        [float(one.gaze_confidence) for one in labels], pa.float32(), from_pandas=True
    )
    stored = pa.table(columns)  # rounded as in a shard, so that a reader who works out the angles gets the same
    return columns | angles_of(stored, "head_pose") | angles_of(stored, "gaze")


def _column(name: str, rows: Any) -> pa.Array:
    values = np.asarray(rows)
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column.cast(SCHEMA.field(name).type)
