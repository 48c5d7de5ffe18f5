"""Writing rows into shards, either in their version or in a staging folder that is moved in just before the commit."""

import contextlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from avgaze.pipeline.corpus.columns import ANGLES, COLUMNS, frames_in, schema_for
from avgaze.pipeline.corpus.files import describe, finish, unfinished
from avgaze.pipeline.corpus.layout import STAGING
from avgaze.pipeline.corpus.manifest import FORMAT, SET_ASIDE, Shard, Split, Version
from avgaze.pipeline.corpus.writer import CorpusWriter

ROW_GROUP_CHUNKS = 32
SHARD_CHUNKS = 64 * ROW_GROUP_CHUNKS

_NAMES = ["chunk_id", "video_id", "source", "group_id"]
_FILTERED = ["start_seconds", "confidence", "gaze_confidence", "pose_std", *ANGLES["head_pose"], *ANGLES["gaze"]]


def shard_name(manifest_number: int, index: int) -> str:
    """Return the file name of a commit's shard with this index."""
    return f"{manifest_number:06d}-{index:04d}.parquet"


def parquet_writer(target: Path | pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Open a Parquet writer with a shard's options."""
    # JPEGs, audio and floats hardly compress, and reading is quicker without.
    return pq.ParquetWriter(
        target,
        schema,
        compression="none",
        use_dictionary=_NAMES,
        write_statistics=[*_NAMES, *_FILTERED],
    )


@dataclass
class _OpenShard:
    path: Path
    split: Split
    set_aside: bool
    writer: pq.ParquetWriter
    waiting: pa.Table
    chunks: int = 0

    def write(self, count: int) -> None:
        if count:
            self.writer.write_table(self.waiting.slice(0, count), ROW_GROUP_CHUNKS)
        self.waiting = pa.Table.from_batches(self.waiting.slice(count).to_batches(), self.waiting.schema)


class ShardWriter:
    """Streams rows into new shards under `folder`. None has a name that ends in .parquet before `finish`.

    Columns that `format` does not have are left out.
    """

    def __init__(self, root: Path, folder: str, manifest_number: int, format: int = FORMAT) -> None:
        self._format = format
        self._root, self._folder, self._manifest_number = root, folder, manifest_number
        self._shards: list[_OpenShard] = []
        self._filling: dict[tuple[Split, bool], _OpenShard] = {}

    @property
    def chunks(self) -> int:
        return sum(shard.chunks for shard in self._shards)

    def add(self, rows: pa.Table, split: Split, set_aside: bool = False) -> None:
        """Append rows to this split's open shard, and start a new shard whenever one is full."""
        rows, schema = rows.select(COLUMNS[self._format]), schema_for(frames_in(rows), self._format)
        while len(rows):
            shard = self._filling.get((split, set_aside)) or self._start(split, set_aside, schema)
            taken = min(len(rows), SHARD_CHUNKS - shard.chunks)
            shard.waiting = pa.concat_tables([shard.waiting, rows.slice(0, taken)])
            shard.chunks += taken
            shard.write(len(shard.waiting) // ROW_GROUP_CHUNKS * ROW_GROUP_CHUNKS)
            rows = rows.slice(taken)
            if shard.chunks == SHARD_CHUNKS:
                self._filling.pop((split, set_aside)).writer.close()

    def finish(self) -> list[Shard]:
        """Close the shards, give them their names, and return their entries for the manifest."""
        for shard in self._filling.values():
            shard.write(len(shard.waiting))
            shard.writer.close()
        self._filling.clear()
        for shard in self._shards:
            finish(shard.path)
        return [
            Shard(**dict(describe(self._root, one.path)), split=one.split, chunks=one.chunks, set_aside=one.set_aside)
            for one in self._shards
        ]

    def abandon(self) -> None:
        """Delete the shards that were not finished."""
        for shard in self._shards:
            with contextlib.suppress(OSError):  # the disk may be full
                shard.writer.close()
            unfinished(shard.path).unlink(missing_ok=True)

    def _start(self, split: Split, set_aside: bool, schema: pa.Schema) -> _OpenShard:
        name = shard_name(self._manifest_number, len(self._shards))
        path = self._root / self._folder / (SET_ASIDE if set_aside else split) / name
        writer = parquet_writer(unfinished(path), schema)
        self._shards.append(shard := _OpenShard(path, split, set_aside, writer, schema.empty_table()))
        self._filling[split, set_aside] = shard
        return shard


class Stage:
    """The staging folder in which one commit's shards are written, where no reader sees them."""

    def __init__(self, writer: CorpusWriter) -> None:
        self._root, self._number = writer.root, writer.next_number
        self.writers: list[ShardWriter] = []

    def shard_writer(self, version: Version) -> ShardWriter:
        """Start writing shards for this version in the staging folder."""
        self.writers.append(ShardWriter(self._root, f"{STAGING}/{version.folder}", self._number, version.format))
        return self.writers[-1]

    def move_in(self, version: Version, shards: list[Shard]) -> list[Shard]:
        """Move staged shards into their version, and return them with their final paths.

        A new version's folder appears whole, by one rename.
        """
        moved = [shard.model_copy(update={"path": shard.path.removeprefix(f"{STAGING}/")}) for shard in shards]
        if shards and not (self._root / version.folder).exists():
            _move(self._root / STAGING / version.folder, self._root / version.folder)
        else:
            for before, after in zip(shards, moved, strict=True):
                _move(self._root / before.path, self._root / after.path)
        return moved


@contextmanager
def open_stage(writer: CorpusWriter) -> Iterator[Stage]:
    """Open the staging folder. It is empty at the start, even after a kill, and is deleted at the end."""
    clear_stage(writer)
    stage = Stage(writer)
    try:
        yield stage
    finally:
        for shards in stage.writers:
            shards.abandon()
        clear_stage(writer)


def clear_stage(writer: CorpusWriter) -> None:
    """Delete the staging folder, with whatever a killed run left in it."""
    if (writer.root / STAGING).exists():
        shutil.rmtree(writer.root / STAGING)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
