"""`ChunkDataset`: a corpus as a torch dataset, for users' own training loops."""

import functools
import gc
import math
import os
import struct
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset
from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import FBANK_FILTERS, ChunkShape
from avgaze.pipeline.corpus.columns import jpegs_of, to_numpy
from avgaze.pipeline.corpus.manifest import Shard, Split, manifest_path
from avgaze.pipeline.corpus.reader import Corpus, ReadError, as_read_error, open_corpus, reading_shard
from avgaze.pipeline.crops import decode_jpeg

# The columns that are too large to keep in memory: how Parquet stores each value, and a row's type.
_ARRAYS = {"audio": ("<i4", np.int16), "fbank": ("<f4", np.float32), "landmarks": ("<f4", np.float32)}
_LENGTH = struct.Struct("<I")  # precedes each JPEG in a Parquet page
_MOST_SPARE_BYTES = 256 << 20
_spare_memory: deque[NDArray[np.uint8]] = deque(maxlen=1)


class ChunkDataset(Dataset[dict[str, Any]]):
    """A map-style torch dataset of a corpus's chunks. Each item is a dict of columns.

    `frames` is a uint8 tensor of T × 3 × H × W, the other numbers are tensors of their stored shapes, and text is
    `str`. `corpus` is a `Corpus`, a path or a URL. `split`, `where` and `columns` are as for `Corpus.read`.

    It works with any sampler and any number of loading processes. It holds the chunks that the corpus had when the
    dataset was made, less any that have been forgotten since: `len` then falls. An index that was drawn before a
    takedown, and whose chunk is gone, gives another chunk.
    """

    def __init__(
        self,
        corpus: Corpus | str | os.PathLike[str],
        split: Split | None = None,
        where: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        _freeze_garbage_at_fork()
        self._corpus = corpus if isinstance(corpus, Corpus) else open_corpus(corpus)
        self._split, self._columns, self._pid = split, self._corpus.schema(columns).names, os.getpid()
        self._large = [name for name in self._columns if name == "frames" or name in _ARRAYS]
        small = [name for name in self._columns if name not in self._large]
        table = self._corpus.read(["chunk_id", *small], split, where).combine_chunks()
        self._chunk_ids = table["chunk_id"]
        self._small = {
            name: table[name] if table[name].type == pa.string() else to_numpy(table, name) for name in small
        }
        # Shared with the loading processes: the chunks that the sampler was told are gone, and the offset, length
        # and CRC of each large value in its shard, once any process has found them.
        self._gone = torch.zeros(len(table), dtype=torch.bool).share_memory_()
        self._spans = torch.zeros(len(table), len(self._large), 3, dtype=torch.int64).share_memory_()
        self._manifest_number = self._corpus.snapshot.manifest.number
        self._follow_corpus(force=True)

    def __len__(self) -> int:
        self._follow_corpus()
        self._gone.numpy()[self._places[:, 0] < 0] = True
        return len(self._gone) - int(np.count_nonzero(self._gone.numpy()))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        self._follow_corpus()
        try:
            return self._items(self._positions(indices))
        except ReadError:  # a takedown may have replaced the shard just now
            self._follow_corpus(force=True)
            return self._items(self._positions(indices))

    def _follow_corpus(self, force: bool = False) -> None:
        """Find where each chunk lies, if the corpus has had a commit since the last look."""
        snapshot, number = self._corpus.snapshot, self._manifest_number
        if self._pid != os.getpid():  # a store's client does not survive a fork
            root = UPath(str(snapshot.root), **snapshot.root.storage_options)
            self._pid, self._corpus = os.getpid(), Corpus(snapshot := replace(snapshot, root=root))
        with as_read_error(snapshot):
            snapshot.root.fs.invalidate_cache()
            while (snapshot.root / manifest_path(number + 1)).exists():
                number += 1
        if force or number != self._manifest_number:
            shards: list[Shard] = []
            places = np.full((len(self._chunk_ids), 3), -1)  # shard, row group, row; -1 for a chunk that is gone
            for part in self._corpus.scan(["chunk_id"], self._split):
                rows = pc.index_in(self._chunk_ids, part.table["chunk_id"]).fill_null(-1).to_numpy()
                found = rows[rows >= 0]
                places[rows >= 0] = np.c_[np.full(len(found), len(shards)), part.groups[found], part.rows[found]]
                shards.append(part.shard)
            self._shards, self._places, self._manifest_number = shards, places, number

    def _positions(self, indices: Sequence[int]) -> list[int]:
        """Map indices to chunks. The last chunks fill the gaps of those that are gone, so most indices never move."""
        gone, present = self._gone.numpy().copy(), self._places[:, 0] >= 0
        count, order = len(gone) - int(np.count_nonzero(gone)), np.arange(len(gone))
        order[np.flatnonzero(gone[:count])] = count + np.flatnonzero(~gone[count:])
        if not all(-count <= index < len(gone) for index in indices):
            raise IndexError(f"The dataset has {count:,} chunks.")
        positions = order[[int(index) % count if index < 0 else int(index) for index in indices]]
        if (lost := ~present[positions]).any():
            if not present.any():
                raise UserError("A takedown or a repair has removed every chunk of this dataset.")
            positions[lost] = np.flatnonzero(present)[positions[lost] % np.count_nonzero(present)]
        return positions.tolist()

    def _items(self, positions: list[int]) -> list[dict[str, Any]]:
        snapshot, columns = self._corpus.snapshot, dict[str, list[Any]]()
        for name, values in self._small.items():
            if isinstance(values, np.ndarray):
                columns[name] = [torch.from_numpy(np.array(values[position])) for position in positions]
            else:
                columns[name] = [values[position].as_py() for position in positions]
        with ExitStack() as stack:

            @functools.cache
            def opened(path: str) -> IO[bytes]:
                return stack.enter_context((snapshot.root / path).open("rb", cache_type="none"))

            for column, name in enumerate(self._large):
                stored = [self._read_value(position, column, opened) for position in positions]
                columns[name] = list(map(torch.from_numpy, _decode(name, stored, snapshot.manifest.recipe.shape)))
        return [{name: columns[name][at] for name in self._columns} for at in range(len(positions))]

    def _read_value(self, position: int, column: int, opened: Callable[[str], IO[bytes]]) -> bytes:
        """Read one row's bytes of a large column.

        Parquet's readers take no less than a row group. But shards are not compressed, so the first read of a group
        notes where each row's bytes lie in the file, and later reads fetch those bytes alone.
        """
        snapshot, spans, name = self._corpus.snapshot, self._spans.numpy()[:, column], self._large[column]
        number, group, row = self._places[position].tolist()
        shard = self._shards[number]

        def fetch(start: int, length: int) -> bytes:
            with as_read_error(snapshot):
                (file := opened(shard.path)).seek(start)
                return file.read(length)

        offset, length, crc = spans[position].tolist()
        if length and zlib.crc32(value := fetch(offset, length)) == crc:  # it differs once the shard is rewritten
            return value
        with reading_shard(snapshot, shard) as file:
            values = _encode(name, file.read_row_group(group, [name], use_threads=False))
            metadata = file.metadata.row_group(group)
            leaves = map(metadata.column, range(metadata.num_columns))
            stored = next(leaf for leaf in leaves if leaf.path_in_schema.partition(".")[0] == name)
        if stored.compression == "UNCOMPRESSED":
            offsets = _find_each(values, fetch(stored.data_page_offset, stored.total_compressed_size))
            for other in np.flatnonzero((self._places[:, 0] == number) & (self._places[:, 1] == group)):
                if (offset := offsets[at := self._places[other, 2]]) >= 0:
                    spans[other] = stored.data_page_offset + offset, len(values[at]), zlib.crc32(values[at])
        return values[row]


@functools.cache
def _freeze_garbage_at_fork() -> None:
    """Keep a forked process from freeing its parent's garbage, which can wait for threads that were not copied."""
    os.register_at_fork(after_in_child=gc.freeze)


def _encode(name: str, table: pa.Table) -> list[bytes]:
    """Return each row's value as Parquet's plain encoding stores it."""
    if name == "frames":
        return [b"".join(part for one in jpegs for part in (_LENGTH.pack(len(one)), one)) for jpegs in jpegs_of(table)]
    return [row.tobytes() for row in to_numpy(table, name).astype(_ARRAYS[name][0])]


def _find_each(values: list[bytes], pages: bytes) -> list[int]:
    """Return the offset of each value, or -1 for one that is not stored whole."""
    offsets, start = [], 0
    for value in values:
        offsets.append(offset := start if pages.startswith(value, start) else pages.find(value, start))
        start = start if offset < 0 else offset + len(value)
    return offsets


def _decode(name: str, values: list[bytes], shape: ChunkShape) -> list[NDArray[Any]]:
    if name != "frames":
        stored_type, row_type = _ARRAYS[name]
        axes = {"fbank": (-1, FBANK_FILTERS), "landmarks": (shape.frames, -1, 3)}.get(name, (-1,))
        return [np.frombuffer(value, stored_type).astype(row_type).reshape(axes) for value in values]
    clips = list(_empty_pixels((len(values), shape.frames, 3, shape.crop_px, shape.crop_px)))
    try:
        if (threads := min(torch.get_num_threads(), len(clips))) > 1:  # torch has one in a loading process
            with ThreadPoolExecutor(threads) as pool:
                return list(pool.map(_decode_clip, values, clips))
        return list(map(_decode_clip, values, clips))
    except (ValueError, struct.error) as error:
        raise UserError("A shard holds a damaged frame. `avgaze verify` finds which.") from error


def _decode_clip(value: bytes, clip: NDArray[np.uint8]) -> NDArray[np.uint8]:
    end = 0
    for planes in clip:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(value, end)[0]
        image = decode_jpeg(value[start:end])
        if image.shape[:2] != planes.shape[1:]:
            raise ValueError("not of the recipe's size")
        cv2.split(image, list(planes))
    return clip


def _empty_pixels(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Allocate a batch, in the memory of an earlier one if nothing refers to that any more. New pages are slow."""
    size = math.prod(shape)
    try:
        memory = _spare_memory.pop()
    except IndexError:
        memory = np.empty(0, np.uint8)
    if not size <= len(memory) <= 2 * size:  # or a single item that is kept would hold a whole batch's memory
        memory = np.empty(size, np.uint8)
    pixels = np.frombuffer(memory.data, np.uint8, size)  # the base of every view, since its own base is no array
    if size <= _MOST_SPARE_BYTES:
        weakref.finalize(pixels, _spare_memory.append, memory)
    return pixels.reshape(shape)
