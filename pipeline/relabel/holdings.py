"""Which chunks shards hold, and taking rows from them unharmed."""

from collections.abc import Iterable

from labelers.errors import UserError
from pipeline.corpus.files import sha256_of
from pipeline.corpus.manifest import Shard
from pipeline.corpus.reading import read_columns
from pipeline.corpus.snapshot import Snapshot


def chunk_ids(corpus: Snapshot, shards: Iterable[Shard]) -> set[str]:
    return set(read_columns(corpus, shards, ["chunk_id"])["chunk_id"].to_pylist())


def is_intact(corpus: Snapshot, shard: Shard) -> bool:
    path = corpus.root / shard.path
    return path.exists() and sha256_of(path) == shard.sha256


def require_intact(corpus: Snapshot, shard: Shard) -> None:
    """Before rows are copied: the copy gets a checksum of its own, which would hide the damage for good."""
    if not is_intact(corpus, shard):
        raise UserError(f"{shard.path} is missing or damaged. Restore it from a copy, or prune its version.")
