"""Searching stored thumbnails for the videos that look like a query."""

from collections.abc import Collection, Iterator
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
from avgaze.pipeline.copies.neighbours import Neighbours, keys_of
from avgaze.pipeline.copies.signatures import Signatures
from avgaze.pipeline.copies.thumbnail_store import ThumbnailStore
from avgaze.pipeline.corpus.manifest import SPLITS, Split

MOST_MATCHES = 16  # videos, in each split

_MOST_COMPARISONS = 16  # of one thumbnail, in each split
_BATCH = 32
_RECORD = np.dtype([("digest", "u8"), ("video", "i4"), ("summary", "i1", SUMMARY_SIZE)])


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
