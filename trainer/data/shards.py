"""Reading a version's shards over hours, in which a takedown or a repair may replace them and a store may fail."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow.parquet as pq

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Split
from avgaze.pipeline.corpus.reading import open_shard
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus, without_secrets


class ReadError(UserError):
    """A shard or the newest manifest could not be read. A later try may succeed."""


@contextmanager
def reading_shard(corpus: Snapshot, shard: Shard) -> Iterator[pq.ParquetFile]:
    """Open a shard, and raise ReadError for any failure to read it."""
    with _as_read_error(corpus), open_shard(corpus, shard) as file:
        yield file


def refreshed(corpus: Snapshot, splits: Iterable[Split] = SPLITS) -> Snapshot:
    """The same version of the corpus, with the videos that have been forgotten since. Raises ReadError.

    It keeps its manifest unless a shard of these splits has been replaced, and then it has the newest one.
    """
    with _as_read_error(corpus):
        corpus.root.fs.invalidate_cache()  # a store's client remembers which manifests it saw
        newest = open_corpus(corpus.root).manifest
    manifest = corpus.manifest
    before, now = manifest.version, newest.versions.get(manifest.current)
    if now and now.created == before.created:  # a corpus that is built anew uses the same names
        listed = {(shard.path, shard.split, shard.sha256) for shard in now.shards}
        if any((one.path, one.split, one.sha256) not in listed for split in splits for one in before.shards_of(split)):
            manifest = newest.model_copy(update={"current": now.name})
    forgotten = sorted({*corpus.manifest.forgotten, *newest.forgotten})
    return Snapshot(corpus.root, manifest.model_copy(update={"forgotten": forgotten}))


@contextmanager
def _as_read_error(corpus: Snapshot) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise ReadError(str(error)) from error
    except Exception as error:  # each store has errors of its own, and any of them may quote the URL
        text = f"Could not read {corpus.root} ({type(error).__name__}: {error})."
        raise ReadError(without_secrets(text, str(corpus.root))) from None
