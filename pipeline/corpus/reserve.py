"""Disk space that a corpus holds back, so that a takedown, a prune or a repair can commit on a full disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avgaze.pipeline.corpus.layout import WORK
from avgaze.pipeline.corpus.manifest import Manifest

_RESERVE = f"{WORK}/reserve"
_LEAST_BYTES = 256 * 1024
_BYTES_PER_SHARD = 2048  # its lines in the manifests and cards of two commits, and its link


def is_disk_full(error: OSError) -> bool:
    """Tell whether the error means a full disk or an exhausted quota."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def unless_disk_full() -> Iterator[None]:
    """Skip the rest of the block if the disk is full."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise


def fill_reserve(root: Path, manifest: Manifest) -> None:
    """Reserve room for a new ledger and manifest, as far as the disk allows."""
    wanted = _LEAST_BYTES + 2 * sum(file.size_bytes for file in manifest.ledger)
    wanted += _BYTES_PER_SHARD * len(manifest.shards) + 64 * len(manifest.forgotten)
    with unless_disk_full(), (root / _RESERVE).open("ab") as file:
        file.write(os.urandom(max(0, wanted - file.tell())))  # zeros would take no room where files are compressed


def release_reserve(root: Path) -> None:
    """Free the reserved room, so that a commit can use it."""
    (root / _RESERVE).unlink(missing_ok=True)
