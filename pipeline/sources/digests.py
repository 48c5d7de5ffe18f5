"""Recognising a file by its bytes: under another name, after it has grown, and while it is being read."""

import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

HEAD_BYTES = 16 * 1024

_MIDDLE_BYTES = 4096
_LEAST_BYTE_VALUES = 128  # compressed video has nearly all 256
_DIGEST_CHARACTERS = 16
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class HashedFile:
    """A file, and what it held when it was hashed."""

    path: Path
    stat: os.stat_result
    digest: str
    prefix_digests: dict[int, str]  # by length in bytes

    def has_changed(self) -> bool:
        """Tell whether the file has changed or gone since it was hashed."""
        try:
            now = self.path.stat()
            if stamp_of(now) != stamp_of(self.stat):
                return True
            # A copy can keep the size and the time. But a mere chmod also moves ctime, so the bytes decide.
            is_touched = (now.st_ino, now.st_ctime_ns) != (self.stat.st_ino, self.stat.st_ctime_ns)
            return is_touched and hash_file(self.path).digest != self.digest
        except OSError:
            return True


def hash_file(path: Path, prefix_lengths: Collection[int] = ()) -> HashedFile:
    """Hash the file and, in the same pass, each prefix of these lengths that is shorter than the file."""
    digest, prefixes = hashlib.sha256(), {}
    with path.open("rb") as file:
        stat = os.fstat(file.fileno())
        for length in [*sorted(length for length in prefix_lengths if length < stat.st_size), stat.st_size]:
            while block := file.read(min(_BLOCK_BYTES, length - file.tell())):
                digest.update(block)
            prefixes[length] = digest.hexdigest()[:_DIGEST_CHARACTERS]
    return HashedFile(path, stat, prefixes.pop(stat.st_size), prefixes)


def hash_stream(file: BinaryIO) -> str:
    """Return the digest that `hash_file` would give a file with these bytes."""
    digest = hashlib.sha256()
    while block := file.read(_BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()[:_DIGEST_CHARACTERS]


def head_digest(path: Path) -> str:
    """Hash the file's first bytes. Returns "" if there are too few, or they are only padding."""
    return _block_digest(path, 0, HEAD_BYTES)


def middle_digest(path: Path, size_bytes: int) -> str:
    """Hash the bytes that lay at the file's middle when it had this size. Returns "" for too few, or for padding."""
    return _block_digest(path, size_bytes // 2, _MIDDLE_BYTES)


def quick_digest(path: Path) -> str:
    """Hash the file's size, start, middle and end, which costs the same for a file of any size."""
    with path.open("rb") as file:
        size_bytes = os.fstat(file.fileno()).st_size
        offsets = (0, size_bytes // 2, max(0, size_bytes - HEAD_BYTES))
        return _digest(b"%d:" % size_bytes + b"".join(os.pread(file.fileno(), HEAD_BYTES, at) for at in offsets))


def is_digest(name: str) -> bool:
    """Tell whether a video ID has the form of a file's digest."""
    return len(name) == _DIGEST_CHARACTERS and set(name) <= set("0123456789abcdef")


def stamp_of(stat: os.stat_result) -> str:
    """Return a file's size and modification time as a string, which changes when the file does."""
    return f"{stat.st_size}:{stat.st_mtime_ns}"


def size_in_stamp(stamp: str) -> int:
    """Read the size in bytes back from a stamp."""
    return int(stamp.partition(":")[0])


def _block_digest(path: Path, offset_bytes: int, length_bytes: int) -> str:
    with path.open("rb") as file:
        block = os.pread(file.fileno(), length_bytes, offset_bytes)
    is_padding = len(set(block)) < _LEAST_BYTE_VALUES
    return "" if is_padding or len(block) < length_bytes else _digest(block)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_CHARACTERS]
