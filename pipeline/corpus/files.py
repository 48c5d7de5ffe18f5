"""Files that appear whole or not at all, and their checksums."""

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
    return f".{name}{UNFINISHED}"


def unfinished(path: Path) -> Path:
    """Where a file is written before it gets its name. Hidden, so that no reader of the folder trips over it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(unfinished_name(path.name))


def finish(path: Path) -> None:
    """Give the unfinished file its name, durably."""
    _flush(unfinished(path))
    unfinished(path).replace(path)
    flush_folder(path.parent)


def flush_folder(folder: Path) -> None:
    """Make the names in the folder outlast a power cut."""
    if os.name == "posix":
        _flush(folder)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    try:
        with unfinished(path).open("wb") as file:
            yield file
        finish(path)
    finally:
        unfinished(path).unlink(missing_ok=True)


def write_if_changed(path: Path, data: bytes) -> None:
    if not path.is_file() or path.read_bytes() != data:
        with atomic_file(path) as file:
            file.write(data)


def sha256_of(path: Path | UPath) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def describe(root: Path, path: Path) -> StoredFile:
    return StoredFile(path=path.relative_to(root).as_posix(), size_bytes=path.stat().st_size, sha256=sha256_of(path))


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
