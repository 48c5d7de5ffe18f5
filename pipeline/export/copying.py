"""Copying an export's rows into new shards, a row group at a time, until no copy lies across two splits."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from upath import UPath

from avgaze.pipeline.copies.reuploads import find_reuploads
from avgaze.pipeline.copies.signatures import read_cached, shard_signatures, write_cached
from avgaze.pipeline.corpus.columns import with_groups
from avgaze.pipeline.corpus.files import flush_folder
from avgaze.pipeline.corpus.layout import STAGING
from avgaze.pipeline.corpus.manifest import Manifest, Shard
from avgaze.pipeline.corpus.reader import as_read_error, reading_shard
from avgaze.pipeline.corpus.reading import read_table, row_groups
from avgaze.pipeline.corpus.rewriting import count_rows_of
from avgaze.pipeline.corpus.shards import ShardWriter, shard_name
from avgaze.pipeline.corpus.snapshot import Snapshot, require_intact
from avgaze.pipeline.export.placement import Place, copies_between, place_videos
from avgaze.pipeline.export.selection import Part
from avgaze.pipeline.export.sources import Source


@dataclass(frozen=True)
class Copied:
    """Where the videos of an export went, and why."""

    places: dict[str, Place]
    copies: list[tuple[str, str]]  # the videos that were joined by their footage, each after its original
    look_alikes: int  # pairs that lie in different splits, and whose sound differs


def copy_rows(
    root: Path, manifest: Manifest, sources: Sequence[Source], parts: Sequence[Part], advance: Callable[[int], None]
) -> Copied:
    """Write the rows as the shards of the manifest's version. `advance` is told of each few chunks that are copied.

    The new shards are searched for copies as `verify` will search them. A move can separate a video from a copy in its
    old split, so the search is repeated until it finds none.
    """
    corpus, version = Snapshot(UPath(root), manifest), manifest.version
    places = place_videos(sources, copies := copies_between(sources))
    version.shards = _write(corpus, 0, _chosen_rows(parts, advance), places)
    for search in itertools.count(1):
        pairs = find_reuploads(corpus, version)
        if not (found := [(pair.other.video_id, pair.one.video_id) for pair in pairs if pair.same_audio]):
            break
        copies += found
        before, places = places, place_videos(sources, copies)
        changed = {video_id for video_id, place in places.items() if place != before[video_id]}
        holding = count_rows_of(corpus, changed)
        stale = [shard for shard in version.shards if shard.path in holding]
        written = _write(corpus, search, _drain(corpus, stale), places)
        version.shards = [shard for shard in version.shards if shard not in stale] + written
    for at, shard in enumerate(version.shards):
        staged, shard.path = root / shard.path, f"{version.folder}/{shard.split}/{shard_name(manifest.number, at)}"
        (root / shard.path).parent.mkdir(parents=True, exist_ok=True)
        flush_folder(staged.replace(root / shard.path).parent)
    return Copied(places, copies, len(pairs))


def _chosen_rows(parts: Sequence[Part], advance: Callable[[int], None]) -> Iterator[pa.Table]:
    for corpus, shard, groups, rows in parts:
        with as_read_error(corpus):
            require_intact(corpus, shard)
        with reading_shard(corpus, shard) as file:
            for group in np.unique(groups).tolist():
                table, wanted = read_table(file, None, [group]), rows[groups == group]
                yield table if len(wanted) == len(table) else table.take(wanted)
                advance(len(wanted))


def _drain(corpus: Snapshot, shards: Iterable[Shard]) -> Iterator[pa.Table]:
    """Yield the rows of staged shards, and delete each when it has been read, so that a move needs little room."""
    for shard in shards:
        yield from row_groups(corpus, shard)
        (corpus.root / shard.path).unlink()


def _write(corpus: Snapshot, search: int, tables: Iterable[pa.Table], places: Mapping[str, Place]) -> list[Shard]:
    writer = ShardWriter(Path(corpus.root.path), f"{STAGING}/{search}", corpus.manifest.number)
    groups = {video_id: place.group_id for video_id, place in places.items() if place.group_id}
    try:
        for table in tables:
            rows = with_groups(table, groups)
            splits = [places[video_id].split for video_id in rows["video_id"].to_pylist()]
            for split in (present := dict.fromkeys(splits)):
                writer.add(rows if len(present) == 1 else rows.filter([one == split for one in splits]), split)
        shards = writer.finish()
    finally:
        writer.abandon()
    for shard in shards:  # for each search here, and for a later build, `verify` and the report
        if read_cached(corpus, shard) is None:
            write_cached(corpus, shard, shard_signatures(corpus, shard))
    return shards
