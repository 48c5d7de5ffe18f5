"""A split's rows without their frames and audio, in about 100 bytes a chunk."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import head_angles_deg
from avgaze.pipeline.corpus.columns import middle_of, schema_for, to_numpy
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.reader import Corpus, reading_shard
from avgaze.pipeline.corpus.reading import read_table
from avgaze.pipeline.corpus.snapshot import Snapshot

_COLUMNS = ["chunk_id", "video_id", "head_pose", "gaze", "gaze_measured", "confidence", "gaze_confidence"]
_POSE_BIN_DEG = 15
_MAX_WEIGHT_RATIO = 10


@dataclass(frozen=True)
class Index:
    """Where each row of a split lies, and the labels of its middle frame."""

    places: NDArray[np.int64]  # N × (shard of the split, row group, row in the group), ascending
    chunk_digests: NDArray[np.int64]
    video_ids: NDArray[np.object_]
    head_pose: Floats
    gaze: Floats
    gaze_measured: NDArray[np.bool_]
    confidence: Floats
    gaze_confidence: Floats  # NaN where there is none

    def __len__(self) -> int:
        return len(self.places)

    def where(self, kept: NDArray[np.bool_]) -> "Index":
        """Return the index of the rows for which `kept` is true."""
        return Index(*(getattr(self, field.name)[kept] for field in fields(self)))

    def rows_in(self, shard: int, group: int) -> list[int]:
        """Return the positions, within one row group, of the rows that the index holds."""
        start, stop = (bisect_left(self.places, (shard, at), key=tuple) for at in (group, group + 1))
        return self.places[start:stop, 2].tolist()


def read_index(corpus: Snapshot, split: Split) -> Index:
    """Read the index of one split."""
    tables = [schema_for(corpus.manifest.recipe.chunk_frames).empty_table().select(_COLUMNS)]
    places: list[tuple[int, int, int]] = []
    for number, shard in enumerate(corpus.manifest.version.shards_of(split)):
        with reading_shard(corpus, shard) as file:
            tables.append(read_table(file, _COLUMNS).cast(tables[0].schema))
            for group in range(file.num_row_groups):
                places += [(number, group, row) for row in range(file.metadata.row_group(group).num_rows)]
    table = pa.concat_tables(tables)
    labels = [middle_of(table, name).copy() for name in ("head_pose", "gaze", "gaze_measured")]
    head_pose, gaze, measured = labels
    return Index(
        np.array(places, np.int64).reshape(-1, 3),
        id_digests(table["chunk_id"].to_pylist()),
        table["video_id"].to_numpy(),
        head_pose,
        gaze,
        measured,
        to_numpy(table, "confidence"),
        to_numpy(table, "gaze_confidence"),
    )


def meets(where: str | None, corpus: Snapshot, split: Split, index: Index) -> NDArray[np.bool_]:
    """Tell which rows of a split's index meet a SQL condition. Raises UserError for a bad one."""
    if where is None:
        return np.ones(len(index), bool)
    chosen = Corpus(corpus).read(["chunk_id"], split, where)["chunk_id"]
    return np.isin(index.chunk_digests, id_digests(chosen.to_pylist()))


def id_digests(ids: Iterable[str]) -> NDArray[np.int64]:
    """Hash IDs to 64 bits, so that a file that gets passed around can recognise them without listing them."""
    return np.frombuffer(b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in ids), "<i8").copy()


def gaze_weights(gaze_confidence: Floats) -> Floats:
    """Return weights with mean 1, in proportion to the confidence. A chunk that has none weighs 1."""
    known = gaze_confidence[~np.isnan(gaze_confidence)]
    return np.nan_to_num(gaze_confidence / (known.mean() if known.any() else 1), nan=1)


def pose_weights(head_pose: Floats) -> Floats:
    """Return weights with mean 1 that fall with the square root of how many chunks share a pitch and absolute yaw."""
    cells = np.round(head_angles_deg(head_pose)[:, :2] / _POSE_BIN_DEG).astype(int)
    cells[:, 1] = abs(cells[:, 1])  # mirroring makes left and right one
    _, cell_of, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    # Capped, since the rarest poses are also where the teacher's blunders gather.
    weights = np.minimum(np.sqrt(counts.max() / counts), _MAX_WEIGHT_RATIO)[cell_of.reshape(-1)]
    return weights / weights.mean()
