"""Handing the cached thumbnails on to a new version, whose chunks have the same frames."""

from collections.abc import Sequence

from avgaze.pipeline.copies.appearance import Thumbnails
from avgaze.pipeline.copies.signatures import digests_of, read_cached, shard_signatures, write_cached
from avgaze.pipeline.corpus.manifest import Shard
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot


def pass_on_signatures(corpus: Snapshot, old: Sequence[Shard], new: Sequence[Shard]) -> None:
    """Cache the signatures of each new shard that the old shards' caches cover.

    Without them the report, `verify` and `repair` would each read every frame again.
    """
    holders = {digest: at for at, shard in enumerate(old) for digest in _digests(corpus, shard)}
    for shard in new:
        digests, known = _digests(corpus, shard), dict[int, Thumbnails]()
        for at in {holders[digest] for digest in digests}:
            if cached := read_cached(corpus, old[at]):
                known.update(zip(cached.digests.tolist(), cached.thumbnails, strict=True))
        if known.keys() >= set(digests):
            write_cached(corpus, shard, shard_signatures(corpus, shard, known))


def _digests(corpus: Snapshot, shard: Shard) -> list[int]:
    return digests_of(read_columns(corpus, [shard], ["chunk_id"])).tolist()
