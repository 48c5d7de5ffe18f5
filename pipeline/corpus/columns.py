"""The schema of a shard, and conversions between its columns and Python records."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg
from avgaze.pipeline.chunk import PAPER_SHAPE, Chunk, ChunkShape, Labels
from avgaze.pipeline.corpus.manifest import FORMAT
from avgaze.pipeline.filterbank import log_filterbank


def _array(kind: pa.DataType, *shape: int | None) -> pa.DataType:
    """Build a nested list type.

    Only the last axis is of fixed size: pyarrow 27 garbles nested fixed-size lists when it filters a slice.
    """
    kind = pa.list_(kind, shape[-1])
    for _ in shape[:-1]:
        kind = pa.list_(kind)
    return kind


# The columns that hold the middle frame's angles, by the column that they are worked out from.
ANGLES = {
    "head_pose": ("head_pitch_deg", "head_yaw_deg", "head_roll_deg"),
    "gaze": ("gaze_pitch_deg", "gaze_yaw_deg"),
}
_TO_ANGLES = {"head_pose": head_angles_deg, "gaze": gaze_angles_deg}

LABEL_COLUMNS = ["landmarks", "face_presence", "head_pose", "gaze", "gaze_measured", "confidence", "gaze_confidence"]


@functools.cache
def schema_for(frames: int, format: int = FORMAT) -> pa.Schema:
    """Return the schema of a shard whose chunks have this many frames."""
    shape = ChunkShape(frames)
    fields = {
        "chunk_id": pa.string(),
        "video_id": pa.string(),
        "source": pa.string(),
        "start_seconds": pa.float64(),
        "crop_box": _array(pa.float32(), 4),
        "padded_share": pa.float32(),
        "frames": _array(pa.struct({"bytes": pa.binary(), "path": pa.string()}), frames),
        "audio": _array(pa.int16(), shape.samples),
        "fbank": _array(pa.float32(), *shape.fbank_shape),
        "av_score": pa.float32(),
        "landmarks": _array(pa.float32(), frames, None, 3),
        "face_presence": _array(pa.float32(), frames),
        "head_pose": _array(pa.float32(), frames, 6),
        "gaze": _array(pa.float32(), frames, 3),
        "gaze_measured": _array(pa.bool_(), frames),
        "confidence": pa.float32(),
        "pose_std": pa.float32(),
    }
    if format >= 2:
        angles = [name for names in ANGLES.values() for name in names]
        fields |= {"group_id": pa.string()} | dict.fromkeys([*angles, "gaze_confidence"], pa.float32())
    # This tells Hugging Face `datasets` to decode the frames; it infers the other columns.
    features = {"frames": {"feature": {"_type": "Image"}, "length": frames, "_type": "List"}}
    return pa.schema(fields, metadata={"huggingface": json.dumps({"info": {"features": features}})})


COLUMNS = {format: schema_for(PAPER_SHAPE.frames, format).names for format in (1, 2)}  # the names, by format


def frames_in(table: pa.Table) -> int:
    """Return the number of frames in each chunk of a table that has the column `frames`."""
    return table.schema.field("frames").type.list_size


def middle_of(table: pa.Table, name: str) -> NDArray[Any]:
    """Convert the middle frame's values of a column that has one for each frame."""
    values = to_numpy(table, name)
    return values[:, values.shape[1] // 2]


def to_numpy(table: pa.Table, name: str) -> NDArray[Any]:
    """Convert a numeric column to an array of rows × its own shape, without passing through Python lists.

    A null becomes NaN.
    """
    values = table[name].combine_chunks()
    shape = [len(values)]
    while isinstance(values, pa.FixedSizeListArray | pa.ListArray):
        inner = values.flatten()
        shape.append(len(inner) // len(values) if len(values) else getattr(values.type, "list_size", 1))
        values = inner
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def jpegs_of(table: pa.Table) -> list[tuple[bytes, ...]]:
    """Return the JPEGs of each row."""
    flat = table["frames"].combine_chunks().flatten().field("bytes").to_pylist()
    frames = frames_in(table)
    return [tuple(flat[at : at + frames]) for at in range(0, len(flat), frames)]


def labels_of(table: pa.Table) -> list[Labels]:
    """Return the labels of each row."""
    return [
        Labels(list(map(Face, points, presence.tolist())), head_pose, gaze, measured, *map(float, confidences))
        for points, presence, head_pose, gaze, measured, *confidences in zip(
            *(to_numpy(table, name) for name in LABEL_COLUMNS), strict=True
        )
    ]


def to_table(chunks: Sequence[Chunk], labels: Sequence[Labels], shape: ChunkShape = PAPER_SHAPE) -> pa.Table:
    """Turn chunks and their labels into rows, adding what follows from them. Each video is a group of its own."""
    schema = schema_for(shape.frames)
    if not chunks:
        return schema.empty_table()
    columns = _label_columns(labels, shape)
    for name in ("chunk_id", "video_id", "source"):
        columns[name] = pa.array([getattr(chunk, name) for chunk in chunks], pa.string())
    columns["group_id"] = columns["video_id"]
    for name in ("start_seconds", "crop_box", "padded_share", "audio", "av_score"):
        columns[name] = _column(schema.field(name), [getattr(chunk, name) for chunk in chunks])
    columns["fbank"] = _column(schema.field("fbank"), [log_filterbank(chunk.audio) for chunk in chunks])
    frames = [[{"bytes": jpeg, "path": None} for jpeg in chunk.jpegs] for chunk in chunks]
    columns["frames"] = pa.array(frames, schema.field("frames").type)
    return pa.table(columns, schema=schema)


def with_labels(table: pa.Table, labels: Sequence[Labels], shape: ChunkShape = PAPER_SHAPE) -> pa.Table:
    """Replace the rows' labels, and keep their other columns byte for byte."""
    schema = schema_for(shape.frames)
    return pa.table({name: table[name] for name in schema.names} | _label_columns(labels, shape), schema=schema)


def angles_of(table: pa.Table, source: str) -> dict[str, pa.Array]:
    """Work out the columns of angles from the column `source`, which is "head_pose" or "gaze"."""
    if not len(table):
        return dict.fromkeys(ANGLES[source], pa.array([], pa.float32()))
    angles = _TO_ANGLES[source](middle_of(table, source))
    return {name: pa.array(values.astype(np.float32)) for name, values in zip(ANGLES[source], angles.T, strict=True)}


def with_groups(table: pa.Table, groups: Mapping[str, str]) -> pa.Table:
    """Set the `group_id` of the rows whose video is in `groups`."""
    pairs = zip(table["video_id"].to_pylist(), table["group_id"].to_pylist(), strict=True)
    column = pa.array([groups.get(video_id, before) for video_id, before in pairs], pa.string())
    return table.set_column(table.schema.get_field_index("group_id"), "group_id", column)


def _label_columns(labels: Sequence[Labels], shape: ChunkShape) -> dict[str, pa.Array]:
    values: dict[str, Any] = {
        "landmarks": [[face.points_px for face in one.faces] for one in labels],
        "face_presence": [[face.presence for face in one.faces] for one in labels],
        "pose_std": [shape.pose_std(one.head_pose) for one in labels],
    }
    for name in ("head_pose", "gaze", "gaze_measured", "confidence"):
        values[name] = [getattr(one, name) for one in labels]
    columns = {name: _column(schema_for(shape.frames).field(name), rows) for name, rows in values.items()}
    columns["gaze_confidence"] = pa.array(
        [float(one.gaze_confidence) for one in labels], pa.float32(), from_pandas=True
    )
    stored = pa.table(columns)  # rounded as in a shard, so that a reader who works out the angles gets the same
    return columns | angles_of(stored, "head_pose") | angles_of(stored, "gaze")


def _column(field: pa.Field, rows: Any) -> pa.Array:
    values = np.asarray(rows)
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column.cast(field.type)
