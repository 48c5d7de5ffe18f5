"""Finding the footage that one source of a merge shares with another, in all their chunks, selected or not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from avgaze.pipeline.copies.search import FrameSearch
from avgaze.pipeline.copies.signatures import Signatures, read_cached, shard_signatures
from avgaze.pipeline.copies.stored_audio import read_audio, shares_audio
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Split
from avgaze.pipeline.corpus.reader import as_read_error
from avgaze.pipeline.export.sources import Source


def copies_between(sources: Sequence[Source]) -> list[tuple[str, str]]:
    """Pair each video with those of earlier sources that it must join. In a pair, the earlier one comes first.

    As in a build, the same picture with the same sound always joins. A video that only looks like others, such as a
    later piece of the same shot, joins the most similar one, unless a pin or a table may keep them apart.
    """
    earlier: list[_Footage] = []
    pairs = []
    for source in sources if len(sources) > 1 else ():
        footage = _Footage(source)
        for video_id, split in footage.splits.items():
            if earlier and not any(video_id in one.splits for one in earlier):
                pairs += [(original, video_id) for original in _originals(footage, video_id, split, earlier)]
        earlier.append(footage)
    return pairs


class _Footage:
    """The pictures and the sound of a source's videos, less those that are forgotten."""

    def __init__(self, source: Source) -> None:
        self._corpus, self.search = source.corpus.snapshot, FrameSearch()
        manifest = self._corpus.manifest
        self.splits: dict[str, Split] = {}
        self.rows: dict[str, list[int]] = defaultdict(list)  # in `search`
        self._shards: dict[str, list[Shard]] = defaultdict(list)
        self._is_pinned = "train" in manifest.input_splits.values()
        self._unnamed = {r.video_id for r in source.records} - {r.video_id for r in source.records if r.table}
        self._has_ledger = bool(manifest.ledger)
        known = {record.video_id for record in source.records if record.split}
        for shard in (shard for split in SPLITS for shard in manifest.version.shards_of(split) if shard.chunks):
            with as_read_error(self._corpus):
                signatures = read_cached(self._corpus, shard) or shard_signatures(self._corpus, shard)
            self._add(shard, signatures.where(np.array([one in known for one in signatures.video_ids.tolist()])))

    def is_free(self, video_id: str, own: Split, other: Split) -> bool:
        """Tell whether it is certain that no pin or table keeps the video from sharing a split with one in `other`."""
        is_kept_from_test = self._is_pinned and own != other == "test"
        return self._has_ledger and video_id in self._unnamed and not is_kept_from_test

    def audio(self, video_id: str) -> Iterator[pa.Table]:
        with as_read_error(self._corpus):
            yield from read_audio(self._corpus, self._shards[video_id], video_id)

    def _add(self, shard: Shard, signatures: Signatures) -> None:
        video_ids = signatures.video_ids.tolist()
        for row, video_id in enumerate(video_ids, len(self.search)):
            self.rows[video_id].append(row)
        for video_id in dict.fromkeys(video_ids):
            self.splits[video_id] = shard.split
            self._shards[video_id].append(shard)
        self.search.add(signatures, shard.split)


def _originals(footage: _Footage, video_id: str, split: Split, earlier: Sequence[_Footage]) -> Iterator[str]:
    """Yield at most one earlier video of each split that this one must join."""
    thumbnails, joined = footage.search.thumbnails.take(footage.rows[video_id]), set[Split]()
    matches = [(match, other) for other in earlier for match in other.search.matches(thumbnails)]
    for match, other in sorted(matches, key=lambda pair: -pair[0].similarity):
        if match.split in joined:
            continue
        is_free = footage.is_free(video_id, split, match.split) and other.is_free(match.video_id, match.split, split)
        if (is_free and not joined) or shares_audio(other.audio(match.video_id), footage.audio(video_id)):
            joined.add(match.split)
            yield match.video_id
