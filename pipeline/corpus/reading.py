"""Reading shards a row group at a time, so that memory stays flat."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.columns import ANGLES, COLUMNS, angles_of, schema_for
from avgaze.pipeline.corpus.manifest import FORMAT, Shard
from avgaze.pipeline.corpus.snapshot import Snapshot


@contextmanager
def open_shard(corpus: Snapshot, shard: Shard) -> Iterator[pq.ParquetFile]:
    """Open a shard as a Parquet file. Raises UserError if it is missing or damaged."""
    try:
        with (corpus.root / shard.path).open("rb", cache_type="none") as file:  # read-ahead fetches 15 × too much
            yield pq.ParquetFile(file, pre_buffer=False)
    except (FileNotFoundError, pa.ArrowInvalid) as error:
        raise UserError(
            f"{shard.path} of manifest {corpus.manifest.number} is missing or damaged. "
            "It may have been pruned or forgotten since. If not, `avgaze repair` mends the corpus."
        ) from error


def format_of(file: pq.ParquetFile) -> int | None:
    """Tell a shard's format by its columns, or return None if they are those of no format."""
    names = file.schema_arrow.names
    return next((number for number, columns in COLUMNS.items() if columns == names), None)


def read_table(
    file: pq.ParquetFile, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None
) -> pa.Table:
    """Read some or all of a shard's columns and row groups, as the newest format has them.

    For format 1 the angles are worked out, and `gaze_confidence` and `group_id` are null: see `video_groups`.
    """
    groups = range(file.num_row_groups) if groups is None else groups
    names = COLUMNS[FORMAT] if columns is None else columns
    # No threads: one of Arrow's that still holds a Python file when Python exits aborts the process.
    if set(names) <= set(COLUMNS[1]) or format_of(file) != 1:
        return file.read_row_groups(groups, columns, use_threads=False)
    sources = [source for source, angles in ANGLES.items() if set(angles) & set(names)]
    stored = [name for name in COLUMNS[1] if name in ("video_id", *names, *sources)]
    table = file.read_row_groups(groups, stored, use_threads=False)
    found = {"group_id": pa.nulls(len(table), pa.string()), "gaze_confidence": pa.nulls(len(table), pa.float32())}
    found |= {name: table[name] for name in stored}
    for source in sources:
        found |= angles_of(table, source)
    return pa.table({name: found[name] for name in names}, metadata=table.schema.metadata)


def row_groups(corpus: Snapshot, shard: Shard, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield a shard's rows, a row group at a time."""
    with open_shard(corpus, shard) as file:
        for group in range(file.num_row_groups):
            yield read_table(file, columns, [group])


def read_columns(corpus: Snapshot, shards: Iterable[Shard], columns: Sequence[str]) -> pa.Table:
    """Read some small columns of many shards into one table, with each row's `split` added."""
    schema = schema_for(corpus.manifest.recipe.chunk_frames)
    empty = schema.empty_table().select(columns).append_column("split", pa.array([], pa.string()))
    tables = [empty]
    for shard in shards:
        with open_shard(corpus, shard) as file:
            table = read_table(file, columns)
        tables.append(table.append_column("split", pa.repeat(shard.split, len(table))).cast(empty.schema))
    return pa.concat_tables(tables)


def read_video(corpus: Snapshot, shards: Iterable[Shard], video_id: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield one video's rows from these shards, a row group at a time."""
    for shard in shards:
        with open_shard(corpus, shard) as file:
            is_wanted = pc.equal(read_table(file, ["video_id"])[0], video_id)
            start = 0
            for group in range(file.num_row_groups):
                wanted = is_wanted.slice(start, file.metadata.row_group(group).num_rows)
                start += len(wanted)
                if pc.any(wanted).as_py():
                    yield read_table(file, columns, [group]).filter(wanted)


def chunk_ids(corpus: Snapshot, shards: Iterable[Shard]) -> set[str]:
    """Read the IDs of the chunks in these shards."""
    return set(read_columns(corpus, shards, ["chunk_id"])["chunk_id"].to_pylist())


def row_ids(rows: pa.Table) -> Iterator[tuple[str, str]]:
    """Yield each row's chunk ID and video ID."""
    return zip(rows["chunk_id"].to_pylist(), rows["video_id"].to_pylist(), strict=True)


def read_ids(corpus: Snapshot, shards: Iterable[Shard]) -> Iterator[tuple[str, str]]:
    """Read the chunk ID and the video ID of each row in these shards."""
    return row_ids(read_columns(corpus, shards, ["chunk_id", "video_id"]))
