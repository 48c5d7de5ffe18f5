"""Letting a job on another machine read the driver's files, a block at a time.

The job sees the very same bytes as a local one, so it gives the same rows, whatever the file's format.
"""

import functools
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from avgaze.pipeline.sources.clips import ClipError

BLOCK_BYTES = 2 << 20

_CACHED_BLOCKS = 32  # a piece is read twice: for its audio, then for its frames

ReadBlock = Callable[[int, int], bytes]  # takes the number of a file and of a block


class PackedJob:
    """The driver's side: a pickled job in which every file's path is replaced by a number."""

    def __init__(self, job: object) -> None:
        self.error: ClipError | None = None  # set if a read failed, which a decoder may take for the file's end
        self._numbers: dict[Path, int] = {}

        class Packer(pickle.Pickler):
            persistent_id = staticmethod(self._replace)

        Packer(packed := io.BytesIO()).dump(job)
        self.data = packed.getvalue()

    def read(self, file: int, block: int) -> bytes:
        """Read a block of one of this job's files. After a failure, `error` is set and the block is empty."""
        try:
            with list(self._numbers)[file].open("rb") as opened:
                return os.pread(opened.fileno(), BLOCK_BYTES, block * BLOCK_BYTES)
        except OSError as error:
            self.error = _unreadable(error)
            return b""

    def _replace(self, part: object) -> tuple[int, str, int] | str | None:
        if not isinstance(part, Path):
            return None
        try:
            if part.is_dir():  # of weights, which every node has for itself
                return str(part.absolute())
            return self._numbers.setdefault(part, len(self._numbers)), part.name, part.stat().st_size
        except OSError as error:
            raise _unreadable(error) from None


def unpack(data: bytes, read: ReadBlock) -> Any:
    """Unpickle a PackedJob's data on a node, with a RemoteFile in the place of each file's path."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, part: tuple[int, str, int] | str) -> object:
            if isinstance(part, str):
                return Path(part)
            number, name, size_bytes = part
            return RemoteFile(name, size_bytes, functools.partial(read, number))

    return Unpacker(io.BytesIO(data)).load()


class RemoteFile:
    """Stands in a job for the path of a file on the driver. It can only be opened."""

    def __init__(self, name: str, size_bytes: int, read_block: Callable[[int], bytes]) -> None:
        self.name, self.size_bytes = name, size_bytes
        self.block = functools.lru_cache(_CACHED_BLOCKS)(read_block)

    def open(self, mode: str = "rb") -> BinaryIO:
        """Open the file for reading."""
        return io.BufferedReader(_Reader(self))


class _Reader(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        self.name = file.name  # ffmpeg weighs the extension when it guesses the format
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size_bytes)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size_bytes:
            return 0
        number, start = divmod(self._position, BLOCK_BYTES)
        part = self._file.block(number)[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def _unreadable(error: OSError) -> ClipError:
    return ClipError("unreadable", error.strerror or "cannot be read")
