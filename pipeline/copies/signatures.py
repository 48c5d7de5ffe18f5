"""The signatures by which chunks are searched for copies, and their cache of one file a shard."""

import functools
import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies import appearance
from avgaze.pipeline.copies.appearance import THUMBNAIL_PX, Thumbnails, thumbnail_of
from avgaze.pipeline.corpus.files import atomic_file
from avgaze.pipeline.corpus.layout import SIGNATURES, is_local
from avgaze.pipeline.corpus.manifest import Shard
from avgaze.pipeline.corpus.reading import read_columns, row_groups
from avgaze.pipeline.corpus.snapshot import Snapshot

_DIGEST_BYTES = hashlib.sha256().digest_size
_RECENT_THUMBNAILS = 256


@dataclass(frozen=True)
class Signatures:
    """The video ID, digest and thumbnail of each of some chunks."""

    video_ids: NDArray[np.str_]
    digests: NDArray[np.uint64]  # of the chunks' IDs
    thumbnails: Thumbnails

    def __len__(self) -> int:
        return len(self.digests)

    def where(self, wanted: NDArray[np.bool_]) -> "Signatures":
        """Keep the entries for which `wanted` is true."""
        return Signatures(self.video_ids[wanted], self.digests[wanted], self.thumbnails[wanted])


def digests_of(rows: pa.Table) -> NDArray[np.uint64]:
    """Hash each row's chunk ID to 64 bits."""
    names = rows["chunk_id"].to_pylist()
    return np.frombuffer(b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names), "<u8")


def remembering_thumbnail_of() -> Callable[[bytes], Thumbnails]:
    """Make a `thumbnail_of` that decodes none of the last few JPEGs again."""
    return functools.lru_cache(_RECENT_THUMBNAILS)(thumbnail_of)


def signatures_of(rows: pa.Table, shrink: Callable[[bytes], Thumbnails] | None = None) -> Signatures:
    """Make the signatures of these rows, with `shrink` in place of `thumbnail_of` if it is given."""
    return _named(rows, _thumbnails(rows, shrink))


def shard_signatures(corpus: Snapshot, shard: Shard, known: Mapping[int, Thumbnails] | None = None) -> Signatures:
    """Make a shard's signatures. Its frames are not read if `known` has the thumbnail of each chunk's digest."""
    names = read_columns(corpus, [shard], ["video_id", "chunk_id"])
    digests = digests_of(names).tolist()
    if known and all(digest in known for digest in digests):
        return _named(names, [known[digest] for digest in digests])
    try:
        return _named(names, [one for rows in row_groups(corpus, shard, ["frames"]) for one in _thumbnails(rows)])
    except ValueError as error:
        raise UserError(f"{shard.path} holds a damaged picture. Restore it from a copy.") from error


def read_cached(corpus: Snapshot, shard: Shard) -> Signatures | None:
    """Read the shard's cached signatures. Returns None if their file is missing, damaged or of another revision."""
    path = _cache_path(corpus, shard)
    try:
        data = path.read_bytes() if path else b""
    except OSError:
        return None
    checksum, payload = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if checksum != _checksum(shard, payload):
        return None
    with np.load(io.BytesIO(payload)) as arrays:
        return Signatures(**arrays)


def write_cached(corpus: Snapshot, shard: Shard, signatures: Signatures) -> None:
    """Cache the shard's signatures, if the corpus is local and the file can be written."""
    if path := _cache_path(corpus, shard):
        payload = io.BytesIO()
        np.savez(payload, **vars(signatures))
        with suppress(OSError), atomic_file(path) as file:  # without the file, the next build is only slower
            file.write(_checksum(shard, payload.getvalue()) + payload.getvalue())


def _cache_path(corpus: Snapshot, shard: Shard) -> Path | None:
    return Path(corpus.root.path, SIGNATURES, f"{shard.sha256}.bin") if is_local(corpus.root) else None


def _checksum(shard: Shard, payload: bytes) -> bytes:
    return hashlib.sha256(f"{appearance.REVISION} {shard.sha256}".encode() + payload).digest()


def _thumbnails(rows: pa.Table, shrink: Callable[[bytes], Thumbnails] | None = None) -> list[Thumbnails]:
    return [(shrink or thumbnail_of)(frames[len(frames) // 2]["bytes"].as_py()) for frames in rows["frames"]]


def _named(rows: pa.Table, thumbnails: list[Thumbnails]) -> Signatures:
    stacked = np.array(thumbnails, np.uint8).reshape(-1, THUMBNAIL_PX, THUMBNAIL_PX)
    return Signatures(np.array(rows["video_id"].to_pylist(), str), digests_of(rows), stacked)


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
