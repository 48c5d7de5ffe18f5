"""Recognising the chunks that were removed one by one, and taking them out of the ledger's counts."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from avgaze.pipeline.corpus.ledger import DONE, RECOVERED, ClipRecord

REMOVED = "removed"

_CHUNK_ID = re.compile(r"(.+)_(\d{8,})_x(\d\d)y(\d\d)")
_LIST_ROW = re.compile(r".+:(\d+\.\d+):(\d+\.\d+):\d+\.\d+:\d+\.\d+")  # a record's key
_TABLE_ROW = re.compile(r"@([\d.]+)-([\d.]+|inf)")  # a record's place


class ChunkName(NamedTuple):
    """What a chunk's ID says: its video, its time, and its face's cell on a coarse grid over the frame."""

    video_id: str
    start_ms: int
    cell: tuple[int, int]


def parse_chunk_id(name: str) -> ChunkName | None:
    """Read a chunk's ID. Returns None for any other name."""
    match = _CHUNK_ID.fullmatch(name)
    return ChunkName(match[1], int(match[2]), (int(match[3]), int(match[4]))) if match else None


class RemovedChunks:
    """The chunks among some names, such as a manifest's `forgotten`."""

    def __init__(self, forgotten: Iterable[str]) -> None:
        self._by_time: dict[int, dict[str, list[tuple[int, int]]]] = defaultdict(dict)  # cells, by video
        for name in filter(None, map(parse_chunk_id, forgotten)):
            self._by_time[name.start_ms].setdefault(name.video_id, []).append(name.cell)

    def covers(self, chunk_id: str, grew_from: Mapping[str, str]) -> bool:
        """Tell whether this is a removed chunk, even under a slightly different ID.

        Another detector may put the face in a neighbouring cell, and a file that has grown has a new `video_id`.
        """
        if not self._by_time or not (chunk := parse_chunk_id(chunk_id)):
            return False
        first, cells = grew_from.get(chunk.video_id, chunk.video_id), self._by_time.get(chunk.start_ms, {})
        videos = [first, *(video_id for video_id, origin in grew_from.items() if origin == first)]
        return any(math.dist(cell, chunk.cell) < 2 for video_id in videos for cell in cells.get(video_id, ()))


class StoredChunk(NamedTuple):
    """The columns of a row by which its clip is found."""

    chunk_id: str
    video_id: str
    source: str
    start_seconds: float


def records_without(ledger: Iterable[ClipRecord], chunks: Iterable[StoredChunk]) -> dict[str, ClipRecord]:
    """Count these chunks as `removed` windows of the clips that gave them. Returns the changed records, by key."""
    by_video: dict[str | None, list[ClipRecord]] = defaultdict(list)
    for record in ledger:
        by_video[record.video_id].append(record)
    changed: dict[str, ClipRecord] = {}
    for chunk in chunks:
        records = (changed.get(record.key, record) for record in by_video[chunk.video_id])
        if givers := [(_fit(record, chunk), record) for record in records if record.chunks]:
            record = max(givers, key=lambda giver: giver[0])[1].model_copy()
            record.chunks, record.removed_chunks = record.chunks - 1, [*record.removed_chunks, chunk.chunk_id]
            if record.outcome == RECOVERED:  # it is no clip: the build that meets the clip counts the window
                record.clips = int(record.chunks > 0)
            else:
                record.windows_dropped = dict(Counter(record.windows_dropped) + Counter([REMOVED]))
                record.outcome = REMOVED if record.outcome == DONE and not record.chunks else record.outcome
            changed[record.key] = record
    return changed


def _fit(record: ClipRecord, chunk: StoredChunk) -> tuple[bool, bool]:
    """How likely the clip is to have given the chunk. A row names its video, and not its clip."""
    row = _LIST_ROW.fullmatch(record.key) or _TABLE_ROW.search(record.place)
    return bool(row and float(row[1]) <= chunk.start_seconds < float(row[2])), record.source == chunk.source
