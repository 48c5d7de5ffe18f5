"""Choosing the rows of an export, from their small columns alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.corpus.manifest import Shard
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.export.sources import Source
from avgaze.pipeline.stages.picking import CANDIDATE_COLUMNS, Candidate, Taken, candidates_of
from avgaze.pipeline.takedown.removed_chunks import RemovedChunks, StoredChunk


class Part(NamedTuple):
    """Some rows of one shard."""

    corpus: Snapshot
    shard: Shard
    groups: NDArray[np.int64]
    rows: NDArray[np.int64]  # within the row group


@dataclass
class Selection:
    """The rows that an export takes, and what became of the others."""

    parts: list[Part] = field(default_factory=list)
    chunks: list[StoredChunk] = field(default_factory=list)
    given: list[int] = field(default_factory=list)  # chunks, by source
    left_out: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # chunk IDs, by video
    forgotten: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # likewise
    duplicates: Counter[str] = field(default_factory=Counter)  # by video


def select_rows(sources: Sequence[Source], where: str | None, forgotten: Collection[str]) -> Selection:
    """Take each chunk that meets the condition and is not forgotten, from the first source in which it does."""
    grew_from = {
        record.video_id: record.grew_from
        for source in sources
        for record in source.records
        if record.video_id and record.grew_from and record.video_id == record.content
    }
    selection, taken, removed, barred = Selection(), Taken((), grew_from), RemovedChunks(forgotten), set(forgotten)
    videos_by_bytes: dict[str, str] = {}

    def is_forgotten(chunk: Candidate) -> bool:
        return not barred.isdisjoint([chunk.video_id, chunk.chunk_id]) or removed.covers(chunk.chunk_id, grew_from)

    for source in sources:
        corpus, before = source.corpus, len(selection.chunks)
        met = {name for part in corpus.scan(["chunk_id"], where=where) for name in part.table[0].to_pylist()}
        repeats = _repeated_files(source, videos_by_bytes)
        for part in corpus.scan([*CANDIDATE_COLUMNS, "source"]):
            kept = np.zeros(len(part.table), bool)
            stored = map(StoredChunk, *(part.table[name].to_pylist() for name in StoredChunk._fields))
            for at, (chunk, row) in enumerate(zip(candidates_of(part.table), stored, strict=True)):
                if is_forgotten(chunk):
                    selection.forgotten[chunk.video_id].add(chunk.chunk_id)
                elif chunk.chunk_id not in met:
                    selection.left_out[chunk.video_id].add(chunk.chunk_id)
                elif chunk.video_id in repeats or chunk in taken:
                    selection.duplicates[chunk.video_id] += 1
                else:
                    taken.add(chunk)
                    selection.chunks.append(row)
                    kept[at] = True
            if kept.any():
                selection.parts.append(Part(corpus.snapshot, part.shard, part.groups[kept], part.rows[kept]))
        selection.given.append(len(selection.chunks) - before)
        videos = {chunk.video_id for chunk in selection.chunks[before:]}
        videos_by_bytes = {
            r.content + r.part: r.video_id for r in source.records if r.video_id in videos
        } | videos_by_bytes
    for row in selection.chunks:  # it may fail the condition in one source and meet it in another
        selection.left_out.get(row.video_id, set()).discard(row.chunk_id)
    return selection


def _repeated_files(source: Source, videos_by_bytes: dict[str, str]) -> set[str | None]:
    """The videos whose files have all been taken from an earlier source, where their names gave them another ID."""
    repeated, others = set[str | None](), set[str | None]()
    for record in (record for record in source.records if record.chunks):
        first = videos_by_bytes.get(record.content + record.part, record.video_id)
        (repeated if record.content and first != record.video_id else others).add(record.video_id)
    return repeated - others
