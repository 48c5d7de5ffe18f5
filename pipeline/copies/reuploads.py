"""Finding the same footage in different splits of a finished corpus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from avgaze.pipeline.copies.audio import read_audio, shares_audio
from avgaze.pipeline.copies.search import MOST_MATCHES, FrameSearch, Match
from avgaze.pipeline.copies.signatures import read_cached, shard_signatures
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Split, Version
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot

# Fewer than a build is told of: it searched with chunks that it did not keep, and those may have ranked others higher.
_MOST_PAIRS = MOST_MATCHES // 2

_Video = tuple[Split, str]


@dataclass(frozen=True)
class Appearance:
    """A video, and the chunk of it that was compared."""

    video_id: str
    source: str
    split: Split
    chunk_id: str


@dataclass(frozen=True)
class Reupload:
    """Two videos in different splits that look like the same footage."""

    one: Appearance  # in the earlier split of train, validation and test
    other: Appearance
    similarity: float
    same_audio: bool  # if not, it may be another recording of the same person in the same place

    def __str__(self) -> str:
        one, other = (f"{side.video_id} ({side.source}, {side.split})" for side in (self.one, self.other))
        return f"{one} and {other} look {'and sound ' if self.same_audio else ''}like the same footage"


def find_reuploads(corpus: Snapshot, version: Version) -> list[Reupload]:
    """Find pairs of look-alike videos in different splits: first those with the same audio, then by similarity.

    A pair has `same_audio` only if each video finds the other, by image and by audio, so a build would have found it
    in either order. Nothing is written to the corpus.
    """
    shards = [shard for split in SPLITS for shard in version.shards_of(split) if shard.chunks]
    if len({shard.split for shard in shards}) < 2:
        return []
    videos = _Videos(corpus, shards)
    pairs = []
    for other in sorted(videos.rows):
        for split in SPLITS[: SPLITS.index(other[0])]:
            for rank, match in enumerate(videos.matches(other, split)):
                same_audio = videos.are_copies((split, match.video_id), other)
                # Or a thousand videos of one studio would each be listed many times.
                if same_audio or rank == 0:
                    pairs.append((match.stored_row, videos.rows[other][match.query_row], match.similarity, same_audio))
    named = videos.appearances(row for pair in pairs for row in pair[:2])
    found = [Reupload(named[one], named[other], similarity, same) for one, other, similarity, same in pairs]
    return sorted(found, key=lambda pair: (not pair.same_audio, -pair.similarity))


class _Videos:
    """The videos of some shards. Rows are numbered through all of those."""

    def __init__(self, corpus: Snapshot, shards: list[Shard]) -> None:
        self._corpus, self._shards = corpus, shards
        self._search = FrameSearch()
        self._starts = []
        self._shards_by_video: dict[_Video, list[Shard]] = defaultdict(list)
        self._found: dict[tuple[_Video, Split], set[str]] = {}
        self.rows: dict[_Video, list[int]] = defaultdict(list)
        for shard in shards:
            signatures = read_cached(corpus, shard) or shard_signatures(corpus, shard)
            self._starts.append(len(self._search))
            video_ids = signatures.video_ids.tolist()
            for row, video_id in enumerate(video_ids, len(self._search)):
                self.rows[shard.split, video_id].append(row)
            for video_id in set(video_ids):
                self._shards_by_video[shard.split, video_id].append(shard)
            self._search.add(signatures, shard.split)

    def matches(self, video: _Video, split: Split) -> list[Match]:
        thumbnails = self._search.thumbnails.take(self.rows[video])
        return self._search.matches(thumbnails, [split], [video[1]])[:_MOST_PAIRS]

    def are_copies(self, one: _Video, other: _Video) -> bool:
        """Tell whether `one`, which `other` has found by image, finds it in turn, and each finds the other's audio."""
        if (one, other[0]) not in self._found:
            self._found[one, other[0]] = {match.video_id for match in self.matches(one, other[0])}
        return (
            other[1] in self._found[one, other[0]]
            and shares_audio(self._audio(one), self._audio(other))
            and shares_audio(self._audio(other), self._audio(one))
        )

    def appearances(self, rows: Iterable[int]) -> dict[int, Appearance]:
        wanted = np.array(sorted(set(rows)), int)
        found: dict[int, Appearance] = {}
        for shard, start in zip(self._shards, self._starts, strict=True):
            if len(own := wanted[(wanted >= start) & (wanted < start + shard.chunks)]):
                names = read_columns(self._corpus, [shard], ["video_id", "source", "chunk_id"]).take(own - start)
                found |= {
                    row: Appearance(**fields) for row, fields in zip(own.tolist(), names.to_pylist(), strict=True)
                }
        return found

    def _audio(self, video: _Video) -> Iterator[pa.Table]:
        return read_audio(self._corpus, self._shards_by_video[video], video[1])
