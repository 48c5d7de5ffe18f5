"""Reading shards a row group at a time, so that memory stays flat."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.columns import SCHEMA
from avgaze.pipeline.corpus.manifest import Shard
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


def row_groups(corpus: Snapshot, shard: Shard, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield a shard's rows, a row group at a time."""
    with open_shard(corpus, shard) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns=columns, use_threads=False)


def read_columns(corpus: Snapshot, shards: Iterable[Shard], columns: Sequence[str]) -> pa.Table:
    """Read some small columns of many shards into one table, with each row's `split` added."""
    empty = SCHEMA.empty_table().select(columns).append_column("split", pa.array([], pa.string()))
    tables = [empty]
    for shard in shards:
        with open_shard(corpus, shard) as file:
            # Arrow's threads can let go of a Python file while the interpreter exits, which aborts the process.
            table = file.read(columns=columns, use_threads=False)
        tables.append(table.append_column("split", pa.repeat(shard.split, len(table))).cast(empty.schema))
    return pa.concat_tables(tables)


def read_video(corpus: Snapshot, video_id: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield one video's rows from all versions, a row group at a time."""
    for shard in corpus.manifest.shards:
        with open_shard(corpus, shard) as file:
            is_wanted = pc.equal(file.read(["video_id"], use_threads=False)[0], video_id)
            start = 0
            for group in range(file.num_row_groups):
                wanted = is_wanted.slice(start, file.metadata.row_group(group).num_rows)
                start += len(wanted)
                if pc.any(wanted).as_py():
                    yield file.read_row_group(group, columns=columns, use_threads=False).filter(wanted)


def chunk_ids(corpus: Snapshot, shards: Iterable[Shard]) -> set[str]:
    """Read the IDs of the chunks in these shards."""
    return set(read_columns(corpus, shards, ["chunk_id"])["chunk_id"].to_pylist())
