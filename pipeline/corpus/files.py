"""Writing files atomically, telling a full disk, and computing checksums."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from upath import UPath

from avgaze.pipeline.corpus.manifest import StoredFile

UNFINISHED = ".unfinished"


def unfinished_name(name: str) -> str:
    """Return the hidden name that a file has while it is being written."""
    return f".{name}{UNFINISHED}"


def unfinished(path: Path) -> Path:
    """Return the path at which a file is written before it gets its name, and create its folder.

    The path is hidden, so that readers of the folder skip it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(unfinished_name(path.name))


def finish(path: Path) -> None:
    """Give the unfinished file its name, durably."""
    _flush(unfinished(path))
    unfinished(path).replace(path)
    flush_folder(path.parent)


def flush_folder(folder: Path) -> None:
    """Sync the folder to disk, so that the names in it survive a power cut."""
    if os.name == "posix":
        _flush(folder)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file for writing that appears whole when the block ends, or not at all."""
    try:
        with unfinished(path).open("wb") as file:
            yield file
        finish(path)
    finally:
        unfinished(path).unlink(missing_ok=True)


def write_if_changed(path: Path, data: bytes) -> None:
    """Write the file atomically, unless it already holds these bytes."""
    if not path.is_file() or path.read_bytes() != data:
        with atomic_file(path) as file:
            file.write(data)


def sha256_of(path: Path | UPath) -> str:
    """Compute a file's SHA-256, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def describe(root: Path, path: Path) -> StoredFile:
    """Make a file's entry for the manifest: its path from the root, its size and its checksum."""
    return StoredFile(path=path.relative_to(root).as_posix(), size_bytes=path.stat().st_size, sha256=sha256_of(path))


def short_digest(text: str) -> str:
    """Hash text to 20 hexadecimal digits."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
