"""Searching stored thumbnails for the videos that look like a query, at a fixed cost a query.

Neighbours are found by locality-sensitive hashing. Each table holds the rows sorted by a long hash, and a query takes
the few on either side of its own place (an LSH forest). So a crowded region costs no more than an empty one, and the
answer does not depend on the order of insertion.
"""

import io
import math
import weakref
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgaze.pipeline.copies.appearance import (
    LEAST_SIMILARITY,
    LEAST_SUMMARY_SIMILARITY,
    SUMMARY_SIZE,
    THUMBNAIL_PX,
    Thumbnails,
    similarities,
    summaries_of,
    summary_similarities,
)
from avgaze.pipeline.copies.signatures import Signatures
from avgaze.pipeline.corpus.manifest import SPLITS, Split

MOST_MATCHES = 16  # videos, in each split

_MOST_COMPARISONS = 16  # of one thumbnail, in each split
_BATCH = 32
_RECORD = np.dtype([("digest", "u8"), ("video", "i4"), ("summary", "i1", SUMMARY_SIZE)])

_MOST_BYTES_IN_MEMORY = 64 << 20
_THUMBNAIL_BYTES = THUMBNAIL_PX**2

TABLES = 16
REACH = 12  # rows taken on each side, in each table

_HASH_BITS = 36

Keys = NDArray[np.uint64]  # tables × rows


class Match(NamedTuple):
    """A stored video that looks like the query, with the pair of thumbnails that are most alike."""

    video_id: str
    split: Split
    similarity: float
    query_row: int
    stored_row: int  # in the order of adding


class FrameSearch:
    """An index of chunks' thumbnails, which finds the videos that look like a query."""

    def __init__(self) -> None:
        self.thumbnails = ThumbnailStore()
        self._buffer = bytearray()  # grows in place, where a growing array is briefly held twice
        self._video_ids: list[str] = []
        self._video_numbers: dict[str, int] = {}
        self._neighbours = {split: Neighbours() for split in SPLITS}

    def __len__(self) -> int:
        return len(self._buffer) // _RECORD.itemsize

    def add(self, signatures: Signatures, split: Split) -> None:
        """Add these chunks to the index of this split."""
        if not len(signatures):
            return
        records = np.zeros(len(signatures), _RECORD)
        records["digest"] = signatures.digests
        records["video"] = [self._number(video_id) for video_id in signatures.video_ids.tolist()]
        records["summary"] = summaries_of(signatures.thumbnails)
        rows = np.arange(len(self), len(self) + len(records), dtype=np.int32)
        self._neighbours[split].add(keys_of(records["summary"], signatures.digests), rows)
        self._buffer += records.tobytes()
        self.thumbnails.append(signatures.thumbnails)

    def matches(
        self, thumbnails: Thumbnails, splits: Collection[Split] = SPLITS, without: Collection[str] = ()
    ) -> list[Match]:
        """Find the videos that look like any of the thumbnails or their mirror images, best first."""
        left_out = [self._video_numbers[video_id] for video_id in without if video_id in self._video_numbers]
        best: dict[Split, dict[str, Match]] = {split: {} for split in splits if len(self._neighbours[split])}
        for start in range(0, len(thumbnails) if best else 0, _BATCH):
            batch = thumbnails[start : start + _BATCH]
            views = np.stack([batch, batch[..., ::-1]], axis=1).reshape(-1, THUMBNAIL_PX, THUMBNAIL_PX)
            summaries = summaries_of(views)
            keys = keys_of(summaries, np.zeros(len(views), np.uint64))
            for split, videos in best.items():
                queries, rows = self._candidates(summaries, self._neighbours[split].near(keys), left_out)
                for video_id, similarity, query, row in self._confirmed(views, queries, rows):
                    if video_id not in videos or similarity > videos[video_id].similarity:
                        videos[video_id] = Match(video_id, split, similarity, start + query // 2, row)
        return _ranked([match for videos in best.values() for match in _ranked(videos.values())[:MOST_MATCHES]])

    @property
    def _records(self) -> NDArray[np.void]:
        return np.frombuffer(self._buffer, _RECORD)

    def _number(self, video_id: str) -> int:
        if video_id not in self._video_numbers:
            self._video_numbers[video_id] = len(self._video_ids)
            self._video_ids.append(video_id)
        return self._video_numbers[video_id]

    def _candidates(
        self, summaries: NDArray[np.int8], near: NDArray[np.int32], left_out: list[int]
    ) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """Pairs of a query and a stored row that are worth comparing: the closest row of each of the closest videos."""
        records, near = self._records, np.sort(near, axis=1)
        queries, places = np.nonzero(np.diff(near, axis=1, prepend=-1))
        rows = near[queries, places]
        likeness = summary_similarities(summaries[queries], records["summary"][rows])
        close = np.flatnonzero(likeness >= LEAST_SUMMARY_SIMILARITY)
        close = close[~np.isin(records["video"][rows[close]], left_out)]
        # A thumbnail and its mirror image are queries 2n and 2n + 1, and share their comparisons.
        close = close[np.lexsort((records["digest"][rows[close]], -likeness[close], queries[close] // 2))]
        pairs = queries[close] * len(self._video_ids) + records["video"][rows[close]]
        close = close[np.sort(np.unique(pairs, return_index=True)[1])]
        thumbnails = queries[close] // 2
        close = close[np.arange(len(close)) - np.searchsorted(thumbnails, thumbnails) < _MOST_COMPARISONS]
        return queries[close], rows[close]

    def _confirmed(
        self, views: Thumbnails, queries: NDArray[np.intp], rows: NDArray[np.int32]
    ) -> Iterator[tuple[str, float, int, int]]:
        if len(rows):
            videos = self._records["video"][rows]
            found = similarities(views[queries], self.thumbnails.take(rows.tolist()))
            for at in np.flatnonzero(found >= LEAST_SIMILARITY):
                yield self._video_ids[videos[at]], float(found[at]), int(queries[at]), int(rows[at])


def _ranked(matches: Collection[Match]) -> list[Match]:
    return sorted(matches, key=lambda match: (-match.similarity, match.video_id, match.split))


class ThumbnailStore:
    """A list of thumbnails, held in memory while they are few and then in a temporary file."""

    def __init__(self) -> None:
        # The file has no name, so no face outlives the process, however that ends.
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, thumbnails: Thumbnails) -> None:
        """Add thumbnails at the end."""
        self._file.seek(0, io.SEEK_END)
        self._file.write(thumbnails.tobytes())

    def take(self, rows: Iterable[int]) -> Thumbnails:
        """Read the thumbnails with these row numbers."""
        data = bytearray()
        for row in rows:
            self._file.seek(row * _THUMBNAIL_BYTES)
            data += self._file.read(_THUMBNAIL_BYTES)
        return np.frombuffer(data, np.uint8).reshape(-1, THUMBNAIL_PX, THUMBNAIL_PX)


def keys_of(vectors: NDArray[np.int8], ties: NDArray[np.uint64]) -> Keys:
    """Hash each vector to its key in each table. The high bits of `ties` order the vectors that hash alike."""
    # Small whole numbers add up exactly, so no bit depends on how the rows were batched.
    sides = vectors.astype(np.float32) @ _planes(vectors.shape[1]) > 0
    bits = np.zeros((len(vectors), TABLES, 64), bool)
    bits[..., :_HASH_BITS] = sides.reshape(len(vectors), TABLES, _HASH_BITS)
    return np.packbits(bits, axis=2).view(">u8")[..., 0].T | (ties >> np.uint64(_HASH_BITS))


@cache
def _planes(dimensions: int) -> NDArray[np.float32]:
    # RandomState, because its stream is the same in every release of numpy.
    return (np.random.RandomState(0).standard_normal((dimensions, TABLES * _HASH_BITS)) * 16).round().astype(np.float32)


class _SortedRun:
    def __init__(self) -> None:
        self.keys = [np.zeros(0, np.uint64)] * TABLES
        self.rows = [np.zeros(0, np.int32)] * TABLES

    def __len__(self) -> int:
        return len(self.keys[0])

    def insert(self, table: int, keys: NDArray[np.uint64], rows: NDArray[np.int32]) -> None:
        order = np.argsort(keys)
        places = np.searchsorted(self.keys[table], keys[order])
        self.keys[table] = np.insert(self.keys[table], places, keys[order])
        self.rows[table] = np.insert(self.rows[table], places, rows[order])


class Neighbours:
    """An index that finds the row numbers whose keys lie near a query's."""

    def __init__(self) -> None:
        self._runs = (_SortedRun(), _SortedRun())  # the second stays short, so that few insertions move many rows

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add(self, keys: Keys, rows: NDArray[np.int32]) -> None:
        """Insert these row numbers under their keys."""
        bulk, recent = self._runs
        for table in range(TABLES):
            recent.insert(table, keys[table], rows)
        if len(recent) > 8 * math.isqrt(len(bulk)):
            for table in range(TABLES):
                bulk.insert(table, recent.keys[table], recent.rows[table])
            self._runs = (bulk, _SortedRun())

    def near(self, keys: Keys) -> NDArray[np.int32]:
        """Return the rows beside each query in any table. A row may repeat, and -1 fills the gaps."""
        runs = [run for run in self._runs if len(run)]
        shape = (*keys.shape, len(runs), 2 * REACH)
        found_keys, found_rows = np.zeros(shape, np.uint64), np.zeros(shape, np.int32)
        steps = np.arange(-REACH, REACH)
        for number, run in enumerate(runs):
            places = np.array([np.searchsorted(*pair) for pair in zip(run.keys, keys, strict=True)])[..., None] + steps
            for table in range(TABLES):
                found_keys[table, :, number] = run.keys[table].take(places[table], mode="clip")
                found_rows[table, :, number] = run.rows[table].take(places[table], mode="clip")
            outside = (places < 0) | (places >= len(run))
            found_rows[:, :, number][outside] = -1
            found_keys[:, :, number][outside] = np.where(places < 0, np.uint64(0), ~np.uint64(0))[outside]
        if len(runs) > 1:  # keep what one sorted run would give
            order = np.argsort(found_keys.reshape(*keys.shape, -1), axis=2, kind="stable")[..., REACH:-REACH]
            found_rows = np.take_along_axis(found_rows.reshape(*keys.shape, -1), order, axis=2)
        return found_rows.swapaxes(0, 1).reshape(keys.shape[1], -1)
