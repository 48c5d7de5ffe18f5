"""Replacing shards with ones that lack some videos or chunks, or hold them in another split."""

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.columns import schema_for, with_groups
from avgaze.pipeline.corpus.files import finish, is_disk_full, unfinished
from avgaze.pipeline.corpus.manifest import SPLITS, Manifest, Shard, Split
from avgaze.pipeline.corpus.reading import read_ids, row_groups, row_ids
from avgaze.pipeline.corpus.shards import ROW_GROUP_CHUNKS, open_stage, parquet_writer, shard_name
from avgaze.pipeline.corpus.snapshot import Snapshot, require_intact
from avgaze.pipeline.corpus.writer import CorpusWriter

Moves = Mapping[str, Split | None]  # by the ID of a video or a chunk: its new split, or None to delete its rows


def count_rows_of(corpus: Snapshot, ids: Collection[str]) -> dict[str, int]:
    """Count the rows of these videos and chunks in each shard, by path. Shards that hold none are left out."""
    counts = {}
    for shard in corpus.manifest.shards:
        rows = read_ids(corpus, [shard])
        if count := sum(chunk_id in ids or video_id in ids for chunk_id, video_id in rows):
            counts[shard.path] = count
    return counts


def rewrite_shards(
    writer: CorpusWriter,
    manifest: Manifest,
    paths: Collection[str],
    moves: Moves,
    groups: Mapping[str, str] | None = None,
) -> None:
    """Write new shards in place of those at these paths, and list them in the manifest, which the caller commits.

    `groups` gives videos a new `group_id`. Each shard keeps its format, so that it needs no more room than before.
    """
    if not paths:
        return
    corpus = writer.snapshot
    try:
        with open_stage(writer) as stage:
            staged = {}
            for name, version in manifest.versions.items():
                shards = stage.shard_writer(version)
                for shard in (shard for shard in version.shards if shard.path in paths):
                    for rows, split in _moved_rows(corpus, shard, moves):
                        shards.add(with_groups(rows, groups or {}), split, shard.set_aside)
                staged[name] = shards.finish()
            new = {name: stage.move_in(version, staged[name]) for name, version in manifest.versions.items()}
    except OSError as error:
        if not is_disk_full(error) or any(moves.values()):
            raise
        new = {
            name: [
                smaller
                for at, shard in enumerate(version.shards)
                if shard.path in paths
                and (
                    smaller := _shrink_in_place(
                        writer, shard, at, moves, schema_for(manifest.recipe.chunk_frames, version.format)
                    )
                )
            ]
            for name, version in manifest.versions.items()
        }
    for name, version in manifest.versions.items():
        version.shards = [shard for shard in version.shards if shard.path not in paths] + new[name]


def _moved_rows(corpus: Snapshot, shard: Shard, moves: Moves) -> Iterator[tuple[pa.Table, Split]]:
    require_intact(corpus, shard)
    for rows in row_groups(corpus, shard):
        targets = [moves.get(chunk_id, moves.get(video_id, shard.split)) for chunk_id, video_id in row_ids(rows)]
        yield from ((rows.filter([one == split for one in targets]), split) for split in SPLITS if split in targets)


def _shrink_in_place(writer: CorpusWriter, shard: Shard, index: int, moves: Moves, schema: pa.Schema) -> Shard | None:
    """On a full disk: make the smaller shard in memory, and write it into the old one's room.

    A kill during that write loses the shard, and `repair` then reopens its clips.
    """
    old = writer.root / shard.path
    if not (parts := [rows for rows, _ in _moved_rows(writer.snapshot, shard, moves)]):
        old.unlink()
        return None
    if old.stat().st_nlink > 1:
        raise UserError(f"The disk is full, and {shard.path} shares its room with a hard link. Free some space first.")
    rows, sink = pa.concat_tables(parts).select(schema.names), pa.BufferOutputStream()
    with parquet_writer(sink, schema) as out:
        out.write_table(rows, ROW_GROUP_CHUNKS)
    data, new = sink.getvalue(), old.with_name(shard_name(writer.next_number, index))
    _overwrite(old.replace(unfinished(new)), data)
    finish(new)
    path, digest = new.relative_to(writer.root).as_posix(), hashlib.sha256(data).hexdigest()
    return shard.model_copy(update={"path": path, "size_bytes": len(data), "sha256": digest, "chunks": len(rows)})


def _overwrite(path: Path, data: pa.Buffer) -> None:
    """Write over the file's own blocks, which no other program can take meanwhile.

    Copy-on-write file systems must free them first.
    """
    with contextlib.suppress(OSError), path.open("r+b") as file:
        file.write(data)
        file.truncate()
        return
    path.write_bytes(data)
