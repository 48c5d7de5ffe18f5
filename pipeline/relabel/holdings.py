"""Which chunks shards hold."""

from collections.abc import Iterable

from avgaze.pipeline.corpus.manifest import Shard
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot


def chunk_ids(corpus: Snapshot, shards: Iterable[Shard]) -> set[str]:
    return set(read_columns(corpus, shards, ["chunk_id"])["chunk_id"].to_pylist())
