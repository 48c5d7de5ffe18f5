"""The index in which a build looks up whether a new recording is a copy of a stored one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avgaze.pipeline.copies.appearance import Thumbnails
from avgaze.pipeline.copies.audio import AUDIO_COLUMNS, read_audio, shares_audio
from avgaze.pipeline.copies.search import FrameSearch
from avgaze.pipeline.copies.signatures import (
    Signatures,
    digests_of,
    read_cached,
    remembering_thumbnail_of,
    shard_signatures,
    signatures_of,
    write_cached,
)
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Split
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot


@dataclass(frozen=True)
class LookAlike:
    """A stored video that looks like the one that was searched for."""

    video_id: str
    split: Split
    similarity: float


class FootageIndex:
    """A searchable index of the stored chunks, for finding copies of a recording.

    It covers all versions, the set-aside chunks, and those that a build has taken and not yet committed.

    Answers depend only on which chunks those are, so a resumed build gets the same ones. Nothing is read until the
    first use. The caller holds the corpus's lock, since signatures are cached under `work/`.
    """

    def __init__(self, corpus: Snapshot) -> None:
        self._corpus = corpus
        self._search: FrameSearch | None = None
        self._shards_by_video: dict[str, list[Shard]] = defaultdict(list)
        self._added_thumbnails: dict[int, Thumbnails] = {}  # by digest
        self._shrink = remembering_thumbnail_of()  # a build searches with some rows, and then adds them
        self._added_audio: dict[str, list[pa.Table]] = defaultdict(list)

    def look_alikes(self, rows: Iterable[pa.Table]) -> list[LookAlike]:
        """Find other videos that show the same face in the same shot as these rows: best first, up to 16 a split."""
        search = self._loaded()
        parts = [signatures_of(table, self._shrink) for table in rows] if len(search) else []
        if not parts:
            return []
        own = {video_id for part in parts for video_id in part.video_ids.tolist()}
        matches = search.matches(np.concatenate([part.thumbnails for part in parts]), without=own)
        return [LookAlike(match.video_id, match.split, match.similarity) for match in matches]

    def shares_audio(self, video_id: str, rows: Iterable[pa.Table]) -> bool:
        """Tell whether these rows share a stretch of recorded audio with that video, which is read from its shards."""
        self._loaded()
        stored = read_audio(self._corpus, self._shards_by_video.get(video_id, []), video_id)
        return shares_audio(chain(stored, self._added_audio.get(video_id, [])), rows)

    def add(self, rows: pa.Table, split: Split) -> None:
        """Add rows that are not yet in any shard."""
        signatures = signatures_of(rows, self._shrink)
        self._loaded().add(signatures, split)
        self._added_thumbnails.update(zip(signatures.digests.tolist(), signatures.thumbnails, strict=True))
        for video_id in set(signatures.video_ids.tolist()):
            self._added_audio[video_id].append(rows.select(AUDIO_COLUMNS).filter(pc.equal(rows["video_id"], video_id)))

    def committed(self, corpus: Snapshot) -> None:
        """Move to a snapshot whose shards hold all the added rows."""
        before, after = _shards(self._corpus), _shards(corpus)
        self._corpus = corpus
        if self._search is not None:
            stored: set[int] = set()
            for shard in (shard for key, shard in after.items() if key not in before):
                stored.update(self._open(shard).digests.tolist())
            if stored != self._added_thumbnails.keys() or not before.keys() <= after.keys():
                self._search = None  # the corpus has changed in some other way too
        self._added_thumbnails.clear()
        self._added_audio.clear()

    def _loaded(self) -> FrameSearch:
        if self._search is None:
            search = FrameSearch()
            self._shards_by_video.clear()
            seen = {split: np.zeros(0, np.uint64) for split in SPLITS}  # sorted digests
            manifest = self._corpus.manifest
            # The current version comes first, so that its shards are the ones that the report finds cached.
            for version in sorted(manifest.versions.values(), key=lambda version: version.name != manifest.current):
                for split in SPLITS:
                    shards = [shard for shard in version.shards if shard.split == split and shard.chunks]
                    added = [self._load_unseen(search, shard, seen[split]) for shard in shards]
                    seen[split] = np.sort(np.concatenate([seen[split], *added]))
            self._search = search
        return self._search

    def _load_unseen(self, search: FrameSearch, shard: Shard, seen: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Add the shard's chunks that no earlier version had, and return their digests."""
        if len(seen) and _among(digests_of(read_columns(self._corpus, [shard], ["chunk_id"])), seen).all():
            return seen[:0]
        signatures = self._open(shard)
        unseen = signatures.where(~_among(signatures.digests, seen))
        search.add(unseen, shard.split)
        return unseen.digests

    def _open(self, shard: Shard) -> Signatures:
        """Get the shard's signatures, through the cache, and note which videos it holds."""
        signatures = read_cached(self._corpus, shard)
        if signatures is None:
            signatures = shard_signatures(self._corpus, shard, self._added_thumbnails)
            write_cached(self._corpus, shard, signatures)
        for video_id in set(signatures.video_ids.tolist()):
            self._shards_by_video[video_id].append(shard)
        return signatures


def _among(digests: NDArray[np.uint64], sorted_digests: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.searchsorted(sorted_digests, digests, "right") > np.searchsorted(sorted_digests, digests, "left")


def _shards(corpus: Snapshot) -> dict[tuple[str, str], Shard]:
    versions = corpus.manifest.versions.values()
    return {(shard.path, shard.sha256): shard for version in versions for shard in version.shards if shard.chunks}
