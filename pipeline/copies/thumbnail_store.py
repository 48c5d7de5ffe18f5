"""Storage for the thumbnails of a search."""

import io
import weakref
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

import numpy as np

from avgaze.pipeline.copies.appearance import THUMBNAIL_PX, Thumbnails

_MOST_BYTES_IN_MEMORY = 64 << 20
_THUMBNAIL_BYTES = THUMBNAIL_PX**2


class ThumbnailStore:
    """A list of thumbnails, held in memory while they are few and then in a temporary file."""

    def __init__(self) -> None:
        # The file has no name, so no face outlives the process, however that ends.
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, thumbnails: Thumbnails) -> None:
        """Add thumbnails at the end."""
        self._file.seek(0, io.SEEK_END)
        self._file.write(thumbnails.tobytes())

    def take(self, rows: Iterable[int]) -> Thumbnails:
        """Read the thumbnails with these row numbers."""
        data = bytearray()
        for row in rows:
            self._file.seek(row * _THUMBNAIL_BYTES)
            data += self._file.read(_THUMBNAIL_BYTES)
        return np.frombuffer(data, np.uint8).reshape(-1, THUMBNAIL_PX, THUMBNAIL_PX)
